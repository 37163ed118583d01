//! `tagwire exec`: runs a program on Tagwire's C libraries.
//!
//! It sets variables and then becomes the program, so signals and the exit status need no passing on.

mod bypass;
mod forwarding;

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use crate::Outcome;
use crate::values::DEVICE_HELP;

const NOTES: &str = "\
The libraries are looked for in the folder lib, beside the folder that holds this command. The \
exit status is the program's own, or 127 if it was not found, or 126 if it could not be started. A \
launcher hands the settings to all its ranks, on every host. A warning names what would keep the \
traffic away from Tagwire.

Examples:
  tagwire exec --ofi -- mpiexec -n 4 ./program
  tagwire exec --psm -- mpiexec -n 4 ./program
  tagwire exec --rdma -- rping -s";

#[derive(clap::Args)]
#[command(after_help = format!("{NOTES}\n\n{DEVICE_HELP}"))]
pub struct Arguments {
    #[command(flatten)]
    interfaces: Interfaces,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct Interfaces {
    /// Use Tagwire's libpsm2 and libpsm_infinipath, even if the program looks for a card first
    #[arg(long)]
    psm: bool,
    /// Have libfabric, Open MPI, MPICH and Intel MPI use Tagwire's libfabric provider
    #[arg(long)]
    ofi: bool,
    /// Use Tagwire's librdmacm and libibverbs
    #[arg(long)]
    rdma: bool,
}

/// How a program comes to use one of the interfaces.
struct Interface {
    /// Its flag, and its component in `scripts/install`.
    name: &'static str,
    /// Its folder under the prefix.
    folder: &'static str,
    /// A library there, which shows that it is installed.
    library: &'static str,
    /// The search path that the folder goes in front of.
    search_path: &'static str,
    /// A library in the folder to preload.
    preload: Option<&'static str>,
    /// The system's libraries that those in the folder stand in for.
    replaces: &'static [&'static str],
    /// Variables to set unless the user has.
    defaults: &'static [(&'static str, &'static str)],
    /// Other values of those that also lead to Tagwire, and so get no warning.
    alternatives: &'static [(&'static str, &'static str)],
}

const PSM: Interface = Interface {
    name: "psm",
    folder: "lib/tagwire/psm",
    library: "libpsm2.so.2",
    search_path: "LD_LIBRARY_PATH",
    preload: Some("libtagwire-psm-preload.so"),
    replaces: &["libpsm2.so.2", "libpsm_infinipath.so.1"],
    defaults: &[
        ("FI_PROVIDER", "psm2,psm"),
        ("OMPI_MCA_pml", "cm"),
        ("OMPI_MCA_mtl", "psm2"),
        // Debian also rules out pt2pt, which is what carries windows over PSM.
        ("OMPI_MCA_osc", "^ucx"),
        ("MPIR_CVAR_CH4_NETMOD", "ofi"),
        // Otherwise MPICH, Intel MPI and pscom keep a host's own traffic to themselves.
        ("MPIR_CVAR_NOLOCAL", "1"),
        ("I_MPI_FABRICS", "ofi"),
        ("PSP_SHM", "0"),
    ],
    alternatives: &[
        ("OMPI_MCA_mtl", "psm,ofi"),
        ("OMPI_MCA_osc", "pt2pt,sm"),
        ("MPIR_CVAR_NOLOCAL", "yes,true,on"),
    ],
};

const OFI: Interface = Interface {
    name: "ofi",
    folder: "lib/libfabric",
    library: "libtagwire-fi.so",
    search_path: "FI_PROVIDER_PATH",
    preload: None,
    replaces: &[],
    defaults: &[
        ("FI_PROVIDER", "tagwire"),
        ("OMPI_MCA_pml", "cm"),
        ("OMPI_MCA_mtl", "ofi"),
        ("OMPI_MCA_mtl_ofi_provider_include", "tagwire"),
        ("OMPI_MCA_btl", "self,ofi"),
        // Debian also rules out pt2pt, which Open MPI 4 needs for dynamic windows between hosts.
        // Open MPI 5 would refuse a list that names it.
        ("OMPI_MCA_osc", "^ucx"),
        // Below sm's, as in Open MPI 5. In 4.1.4, rdma crashes on memory that one host's ranks share.
        ("OMPI_MCA_osc_rdma_priority", "20"),
        ("MPIR_CVAR_CH4_NETMOD", "ofi"),
        // Otherwise MPICH and Intel MPI keep a host's own traffic to themselves.
        ("MPIR_CVAR_NOLOCAL", "1"),
        ("I_MPI_FABRICS", "ofi"),
    ],
    alternatives: &[("OMPI_MCA_osc", "rdma,pt2pt,sm"), ("MPIR_CVAR_NOLOCAL", "yes,true,on")],
};

const RDMA: Interface = Interface {
    name: "rdma",
    folder: "lib/tagwire/rdma",
    library: "librdmacm.so.1",
    search_path: "LD_LIBRARY_PATH",
    preload: None,
    replaces: &["librdmacm.so.1", "libibverbs.so.1"],
    defaults: &[],
    alternatives: &[],
};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(
        "--{name} needs {library}, which is missing\n\
         `cargo install` installs no C libraries. Use the command in a release archive, or run \
         this in Tagwire's source folder:\n  scripts/install {prefix:?} {name}"
    )]
    NotInstalled { name: &'static str, library: PathBuf, prefix: PathBuf },
    #[error("{0} cannot be on a search path, because of its `:` or `;`; install it elsewhere")]
    Separator(PathBuf),
}

#[derive(Debug, thiserror::Error)]
#[error("cannot run {program}: {cause}")]
pub struct NotStarted {
    pub program: PathBuf,
    pub cause: io::Error,
}

impl NotStarted {
    /// As a shell has it.
    pub fn status(&self) -> ExitCode {
        ExitCode::from(if self.cause.kind() == ErrorKind::NotFound { 127 } else { 126 })
    }
}

pub fn run(arguments: Arguments) -> Outcome {
    // Linux gives the file itself, however many links led to it.
    let own_file = std::env::current_exe()?;
    let prefix = own_file.ancestors().nth(2).unwrap_or(Path::new("/"));
    let (program, rest) = arguments.command.split_first().expect("clap requires a command");
    let mut command = Command::new(program);
    let Interfaces { psm, ofi, rdma } = arguments.interfaces;
    // Where two have a default for one variable, the first wins.
    let all = [ofi.then_some(&OFI), psm.then_some(&PSM), rdma.then_some(&RDMA)];
    let chosen = Vec::from_iter(all.into_iter().flatten());
    for interface in &chosen {
        interface.apply(prefix, &mut command)?;
    }
    forwarding::ask_launchers(&mut command);
    for bypass in bypass::find(command.args(rest), &chosen) {
        crate::remark(format_args!("tagwire: warning: {bypass}"));
    }
    Err(NotStarted { program: program.into(), cause: command.exec() }.into())
}

impl Interface {
    fn apply(&self, prefix: &Path, command: &mut Command) -> Result<(), Error> {
        let folder = prefix.join(self.folder);
        let mut libraries = [self.library].into_iter().chain(self.preload);
        if let Some(missing) = libraries.find(|library| !folder.join(library).exists()) {
            let library = folder.join(missing);
            return Err(Error::NotInstalled { name: self.name, library, prefix: prefix.into() });
        }
        let text = folder.to_string_lossy();
        if text.contains([':', ';']) {
            return Err(Error::Separator(folder));
        }
        let theirs = value_of(command, self.search_path);
        command.env(self.search_path, list([Some(folder.clone().into()), theirs]));
        if let Some(library) = self.preload {
            // LD_PRELOAD splits at spaces too. The loader finds a bare name on the search path.
            let ours = if text.contains(' ') { library.into() } else { folder.join(library) };
            // A sanitizer that the user preloads insists on coming first.
            command.env("LD_PRELOAD", list([value_of(command, "LD_PRELOAD"), Some(ours.into())]));
        }
        for (name, value) in self.defaults {
            // The user's own value is set too, so that launchers hand it on.
            command.env(name, value_of(command, name).unwrap_or(value.into()));
        }
        Ok(())
    }
}

/// What `command` would get for a variable. Empty counts as unset: in a search path, an empty
/// entry would mean the current folder.
fn value_of(command: &Command, name: &str) -> Option<OsString> {
    let set = command.get_envs().find_map(|(key, value)| value.filter(|_| key == name));
    set.map(OsStr::to_owned).or_else(|| std::env::var_os(name)).filter(|value| !value.is_empty())
}

fn list(entries: [Option<OsString>; 2]) -> OsString {
    Vec::from_iter(entries.into_iter().flatten()).join(OsStr::new(":"))
}
