//! How `tagwire exec` finds its libraries. The proofs run real programs on them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{TAGWIRE, assert_ends};

const PROVIDER: &str = "lib/libfabric/libtagwire-fi.so";

/// A folder with the command in its `bin`.
struct Prefix(PathBuf);

impl Prefix {
    fn new(name: &str) -> Self {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
        let prefix = folder.join(format!("{name}-{:x}", tagwire_os::random().unwrap()));
        fs::create_dir_all(prefix.join("bin")).unwrap();
        // A copy could still be open for writing in another test's child, and would not start.
        fs::hard_link(TAGWIRE, prefix.join("bin/tagwire")).unwrap();
        fs::create_dir_all(prefix.join(PROVIDER).parent().unwrap()).unwrap();
        Self(prefix.canonicalize().unwrap())
    }

    fn with_provider(name: &str) -> Self {
        let prefix = Self::new(name);
        fs::write(prefix.0.join(PROVIDER), "").unwrap();
        prefix
    }

    fn exec(&self, file: &str, arguments: &str) -> Command {
        let mut command = Command::new(self.0.join(file));
        command.arg("exec").args(arguments.split(' '));
        command
    }
}

impl Drop for Prefix {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

#[test]
fn it_says_how_to_get_missing_libraries() {
    let prefix = Prefix::new("bare");
    for name in ["psm", "ofi", "rdma"] {
        let remedy = format!("scripts/install \"{}\" {name}", prefix.0.display());
        assert_ends(&mut prefix.exec("bin/tagwire", &format!("--{name} true")), 1, &[&remedy]);
    }
}

#[test]
fn it_finds_them_through_a_link_and_keeps_what_the_user_set() {
    let prefix = Prefix::with_provider("with space");
    std::os::unix::fs::symlink("bin/tagwire", prefix.0.join("link")).unwrap();
    let mut command =
        prefix.exec("link", "--ofi printenv FI_PROVIDER_PATH FI_PROVIDER OMPI_MCA_pml");
    command.envs([("FI_PROVIDER_PATH", "/mine"), ("FI_PROVIDER", ""), ("OMPI_MCA_pml", "ob1")]);
    let expected = format!("{}/lib/libfabric:/mine\ntagwire\nob1\n", prefix.0.display());
    assert_ends(&mut command, 0, &[&expected]);
}

#[test]
fn it_says_why_a_program_cannot_start() {
    let prefix = Prefix::with_provider("plain");
    assert_ends(&mut prefix.exec("bin/tagwire", "--ofi /no/such/file"), 127, &["/no/such/file"]);
    assert_ends(&mut prefix.exec("bin/tagwire", "--ofi /"), 126, &["cannot run /"]);
    let prefix = Prefix::with_provider("with:colon");
    assert_ends(&mut prefix.exec("bin/tagwire", "--ofi true"), 1, &["install it elsewhere"]);
}

/// What the command writes to standard error.
fn warnings(command: &mut Command) -> String {
    String::from_utf8(command.output().unwrap().stderr).unwrap()
}

#[test]
fn it_warns_of_a_setting_that_leads_elsewhere() {
    let prefix = Prefix::with_provider("settings");
    let exec = |arguments| prefix.exec("bin/tagwire", arguments);
    for (arguments, variable, saying) in [
        ("--ofi true", ("FI_PROVIDER", "tcp"), "FI_PROVIDER is 'tcp' and not 'tagwire'"),
        ("--ofi true", ("I_MPI_FABRICS", "shm:ofi"), "I_MPI_FABRICS is 'shm:ofi'"),
        ("--ofi true --mca pml ob1", ("OMPI_MCA_pml", "cm"), "OMPI_MCA_pml is 'ob1'"),
        ("--ofi true -genv FI_PROVIDER tcp", ("FI_PROVIDER", ""), "FI_PROVIDER is 'tcp'"),
        ("--ofi true -x FI_PROVIDER=tagwire,tcp", ("FI_PROVIDER", ""), "is 'tagwire,tcp'"),
    ] {
        assert_ends(exec(arguments).envs([variable]), 0, &[saying, "may bypass Tagwire"]);
    }
    let mut harmless = exec("--ofi true --mca pml cm");
    harmless.envs([("FI_PROVIDER", " Tagwire"), ("MPIR_CVAR_NOLOCAL", "true")]);
    assert_eq!(warnings(&mut harmless), "");
}

#[test]
fn it_warns_of_a_program_that_cannot_load_the_libraries() {
    let prefix = Prefix::new("programs");
    for file in ["lib/tagwire/rdma/librdmacm.so.1", "own/librdmacm.so.1"] {
        fs::create_dir_all(prefix.0.join(file).parent().unwrap()).unwrap();
        fs::write(prefix.0.join(file), "").unwrap();
    }
    fs::write(prefix.0.join("main.c"), "int main(void) { return 0; }").unwrap();
    // As a launcher's argument.
    let exec =
        || warnings(prefix.exec("bin/tagwire", "--rdma true ./a.out").current_dir(&prefix.0));
    for (flag, saying) in [
        ("-static", Some("./a.out is statically linked")),
        ("-Wl,--disable-new-dtags,-rpath,/none:$ORIGIN/own", Some("own/librdmacm.so.1 before")),
        ("-Wl,--enable-new-dtags,-rpath,$ORIGIN/own", None),
    ] {
        let built = Command::new("cc").args(["main.c", flag]).current_dir(&prefix.0).status();
        assert!(built.unwrap().success());
        let said = exec();
        assert!(saying.map_or(said.is_empty(), |saying| said.contains(saying)), "{flag}: {said}");
    }
    // Only root can give a file away, and one's own is not privileged.
    let is_given = std::os::unix::fs::chown(prefix.0.join("a.out"), Some(65533), None).is_ok();
    fs::set_permissions(prefix.0.join("a.out"), fs::Permissions::from_mode(0o4755)).unwrap();
    assert_eq!(exec().contains("set-user-ID"), is_given);
}

#[test]
fn launchers_are_asked_to_hand_on_the_settings_but_not_the_key() {
    let prefix = Prefix::with_provider("lists");
    for list in [
        "OMPI_MCA_mca_base_env_list",
        "OMPI_MCA_mca_base_env_list_internal",
        "PMIX_MCA_pmdl_ompi_include_envars",
    ] {
        let mut command = prefix.exec("bin/tagwire", &format!("--ofi printenv {list}"));
        command.envs([(list, "MINE"), ("TAGWIRE_JOB", "a"), ("TAGWIRE_KEY", "0")]);
        let names = String::from_utf8(command.output().unwrap().stdout).unwrap();
        let has = |name| names.trim().split([';', ',']).any(|it| it == name);
        assert!(["MINE", "FI_PROVIDER_PATH", "TAGWIRE_JOB"].into_iter().all(has), "{names}");
        assert!(!has("TAGWIRE_KEY"));
    }
}
