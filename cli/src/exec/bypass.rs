//! Finds what would keep a program's traffic away from Tagwire, so that the user can be told.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use elf::ElfStream;
use elf::abi::{DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_SONAME, ET_DYN, ET_EXEC};
use elf::endian::AnyEndian;

use super::{Interface, value_of};

const SET_USER_ID: u32 = 0o4000;
const SET_GROUP_ID: u32 = 0o2000;

#[derive(Debug, thiserror::Error)]
pub enum Bypass {
    #[error("{name} is '{value}' and not '{wanted}', so traffic may bypass Tagwire")]
    Setting { name: &'static str, value: String, wanted: &'static str },
    #[error("{0} is statically linked, so it cannot load Tagwire's libraries")]
    Static(PathBuf),
    #[error("{0} is set-user-ID or set-group-ID, so it will not load Tagwire's libraries")]
    Privileged(PathBuf),
    #[error(
        "{program} has an RPATH that finds {library} before Tagwire's; link it with \
         --enable-new-dtags, or have patchelf --set-rpath make that a RUNPATH"
    )]
    OwnLibrary { program: PathBuf, library: PathBuf },
}

/// `command` may be a launcher, so its arguments count too.
pub fn find(command: &Command, chosen: &[&Interface]) -> Vec<Bypass> {
    let program = Path::new(command.get_program());
    let paths = command.get_args().map(Path::new).filter(|it| it.components().count() > 1);
    let programs = locate(program).into_iter().chain(paths.map(Path::to_owned));
    let mut found = settings(command, chosen);
    found.extend(programs.filter_map(|program| examine(program, chosen)));
    found
}

fn settings(command: &Command, chosen: &[&Interface]) -> Vec<Bypass> {
    let defaults = || chosen.iter().flat_map(|interface| interface.defaults);
    let harmless = || defaults().chain(chosen.iter().flat_map(|interface| interface.alternatives));
    let mut found = Vec::new();
    for (index, &(name, wanted)) in defaults().enumerate() {
        let value = on_command_line(command, name).map(str::to_owned);
        let value = value.or_else(|| Some(value_of(command, name)?.to_string_lossy().into_owned()));
        let is_harmless = |part: &str| {
            let values = harmless().filter(|it| it.0 == name).flat_map(|it| it.1.split(','));
            values.into_iter().any(|value| value.eq_ignore_ascii_case(part.trim()))
        };
        if let Some(value) = value.filter(|value| !value.split(',').all(is_harmless))
            && defaults().position(|it| it.0 == name) == Some(index)
        {
            found.push(Bypass::Setting { name, value, wanted });
        }
    }
    found
}

/// What a launcher is told to give the variable: `NAME=VALUE`, `-genv NAME VALUE`, or `--mca`.
fn on_command_line<'a>(command: &'a Command, name: &str) -> Option<&'a str> {
    let words = Vec::from_iter(command.get_args().filter_map(OsStr::to_str));
    let assigned = words.iter().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    assigned.or_else(|| {
        words.windows(3).find_map(|words| {
            let key = match words[0].trim_start_matches('-') {
                "mca" | "gmca" | "omca" => name.strip_prefix("OMPI_MCA_")?,
                "env" | "genv" => name,
                _ => return None,
            };
            (words[1] == key).then_some(words[2])
        })
    })
}

fn is_program(file: &Path) -> bool {
    file.metadata().is_ok_and(|status| status.is_file() && status.mode() & 0o111 != 0)
}

/// The file that a shell would run.
fn locate(program: &Path) -> Option<PathBuf> {
    if program.components().count() > 1 {
        return Some(program.to_owned());
    }
    let folders = std::env::var_os("PATH")?;
    std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|it| is_program(it))
}

/// Gives nothing for a script, or for what cannot be read.
fn examine(program: PathBuf, chosen: &[&Interface]) -> Option<Bypass> {
    let file = is_program(&program).then(|| File::open(&program).ok())??;
    let (status, own) = (file.metadata().ok()?, Path::new("/proc/self").metadata().ok()?);
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(file).ok()?;
    if status.mode() & SET_USER_ID != 0 && status.uid() != own.uid()
        || status.mode() & SET_GROUP_ID != 0 && status.gid() != own.gid()
    {
        return Some(Bypass::Privileged(program));
    }
    let entries = Vec::from_iter(elf.dynamic().ok()?.into_iter().flatten());
    let entry = |tag| entries.iter().find(|entry| entry.d_tag == tag);
    if entry(DT_NEEDED).or(entry(DT_SONAME)).is_none() {
        return [ET_EXEC, ET_DYN].contains(&elf.ehdr.e_type).then_some(Bypass::Static(program));
    }
    // Only an RPATH comes before LD_LIBRARY_PATH, and a RUNPATH cancels it.
    let start = entry(DT_RPATH).filter(|_| entry(DT_RUNPATH).is_none())?.d_val();
    let (_, strings) = elf.dynamic_symbol_table().ok()??;
    let origin = program.canonicalize().ok()?.parent()?.to_string_lossy().into_owned();
    let folders = strings.get(start as usize).ok()?;
    let folders = folders.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin);
    let library = folders.split(':').map(Path::new).find_map(|folder| {
        let mut theirs = chosen.iter().filter(|interface| !folder.ends_with(interface.folder));
        theirs
            .find_map(|it| it.replaces.iter().map(|name| folder.join(name)).find(|it| it.exists()))
    })?;
    Some(Bypass::OwnLibrary { program, library })
}
