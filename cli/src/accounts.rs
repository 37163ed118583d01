//! Users and groups, by name or number.

use std::process::Command;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no such {0}; expected its name or number")]
    Unknown(&'static str),
    #[error("cannot run `getent` to look the name up: {0}")]
    Lookup(std::io::Error),
}

pub fn user_id(name: &str) -> Result<u32, Error> {
    id("passwd", name)?.ok_or(Error::Unknown("user"))
}

pub fn group_id(name: &str) -> Result<u32, Error> {
    id("group", name)?.ok_or(Error::Unknown("group"))
}

/// `getent` knows every source of accounts that the machine has.
fn id(database: &str, name: &str) -> Result<Option<u32>, Error> {
    let name = name.trim();
    if let Ok(id) = name.parse() {
        return Ok(Some(id));
    }
    let entry =
        Command::new("getent").args(["--", database, name]).output().map_err(Error::Lookup)?;
    let entry = String::from_utf8_lossy(&entry.stdout);
    Ok(entry.split(':').nth(2).and_then(|id| id.parse().ok()))
}
