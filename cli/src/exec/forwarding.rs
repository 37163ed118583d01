//! Has a launcher under `tagwire exec` hand its variables to other hosts and to spawned ranks.
//!
//! MPICH's and Intel's launchers hand on everything. Open MPI's want a list of names.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::process::Command;

use super::value_of;

/// The user's variables that Tagwire and its clients read.
const PREFIXES: [&str; 4] = ["TAGWIRE_", "FI_", "PSM_", "PSM2_"];

/// The user's list, with which Open MPI 4 refuses `-x` and [`OPEN_MPI_4`].
const USERS: &str = "OMPI_MCA_mca_base_env_list";
const OPEN_MPI_4: &str = "OMPI_MCA_mca_base_env_list_internal";
const OPEN_MPI_5: &str = "PMIX_MCA_pmdl_ompi_include_envars";

/// Lists what has been set for `command`, and the user's own settings.
pub fn ask_launchers(command: &mut Command) {
    let ours = command.get_envs().filter_map(|(name, _)| name.to_str().map(str::to_owned));
    let theirs = std::env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .filter(|name| PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
        // A launcher would send the secret unencrypted, over the network that it protects.
        .filter(|name| !name.ends_with("TAGWIRE_KEY"))
        .filter(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'));
    let names = BTreeSet::from_iter(ours.chain(theirs));
    let fourth = if value_of(command, USERS).is_some() { USERS } else { OPEN_MPI_4 };
    for (list, separator, default) in
        [(fourth, ";", None), (OPEN_MPI_5, ",", Some("OMPI_*,OPAL_*"))]
    {
        let earlier = value_of(command, list).or(default.map(OsString::from));
        let entries = Vec::from_iter(earlier.into_iter().chain(names.iter().map(OsString::from)));
        command.env(list, entries.join(separator.as_ref()));
    }
}
