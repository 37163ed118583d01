//! The one way in which Tagwire logs.
//!
//! Each line is a `tracing` event, for a Rust program's own subscriber. `TAGWIRE_LOG` also has it
//! written to standard error. That takes no subscriber, so the program's is left alone.

use std::fmt::Arguments;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

use tagwire_os::growing_file;
use tracing::Level;
use tracing::level_filters::LevelFilter;
pub use {tagwire_os::contain, tracing};

use crate::Error;
use crate::values::{self, Expected};

const VARIABLE: &str = "TAGWIRE_LOG";
const LEVELS: [(&str, LevelFilter); 6] = [
    ("off", LevelFilter::OFF),
    ("error", LevelFilter::ERROR),
    ("warn", LevelFilter::WARN),
    ("info", LevelFilter::INFO),
    ("debug", LevelFilter::DEBUG),
    ("trace", LevelFilter::TRACE),
];
const UNSET: usize = LEVELS.len();
const UNREAD: usize = usize::MAX;

/// An index into [`LEVELS`]. No lock guards it, as a forked child could find one taken.
static CHOSEN: AtomicUsize = AtomicUsize::new(UNREAD);

/// Logs a line, as in `log!(WARN, "...")`. It runs the program's subscriber in the middle of a
/// change of state, with buffers on loan to a device, so a panic there must go no further.
#[doc(hidden)]
#[macro_export]
macro_rules! log {
    ($level:ident, $($line:tt)*) => {{
        use $crate::log::tracing::{Level, enabled, event};
        $crate::log::emit(Level::$level, format_args!($($line)*), |line| {
            event!(Level::$level, "{line}");
            enabled!(Level::$level)
        });
    }};
}

/// `publish` makes the event, and tells whether a subscriber wanted it.
#[cold]
#[inline(never)]
pub fn emit(level: Level, line: Arguments<'_>, publish: fn(Arguments<'_>) -> bool) {
    contain(|| {
        if CHOSEN.load(Relaxed) == UNREAD {
            let _ = read_level();
        }
        let chosen = LEVELS.get(CHOSEN.load(Relaxed));
        if chosen.is_some_and(|&(_, most)| level <= most) {
            let (time, process) = (SystemTime::now(), std::process::id());
            let time = humantime::format_rfc3339_micros(time);
            write(format_args!("{time} pid {process} {level}: {line}"));
        }
        // Somebody must hear of a warning, and C programs have no subscriber.
        if !publish(line) && chosen.is_none() && level <= Level::WARN {
            write(line);
        }
    });
}

/// In one piece, so that processes' lines do not mix, and without `Stderr`'s lock.
fn write(line: Arguments<'_>) {
    let line = format!("tagwire: {}\n", printable(&line.to_string()));
    let _ = growing_file(|| rustix::io::write(std::io::stderr().as_fd(), line.as_bytes()));
}

/// `text` on one line, with whatever a terminal would act on spelled out.
pub fn printable(text: &str) -> String {
    let shown = |c: char| match c {
        '"' | '\'' | '\\' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    text.chars().map(shown).collect()
}

/// Takes up what `TAGWIRE_LOG` says now. A wrong value counts as none.
pub(crate) fn read_level() -> Result<(), Error> {
    let text = std::env::var_os(VARIABLE).unwrap_or_default();
    let text = text.to_string_lossy();
    let chosen = parse(&text).map_err(|expected| expected.of(VARIABLE, text.trim()));
    CHOSEN.store(*chosen.as_ref().unwrap_or(&UNSET), Relaxed);
    chosen.map(drop)
}

fn parse(text: &str) -> Result<usize, Expected> {
    let text = text.trim().to_ascii_lowercase();
    let name = match (text.as_str(), values::switch(&text)) {
        ("", _) => return Ok(UNSET),
        (_, Ok(true)) => "debug",
        (_, Ok(false)) => "off",
        ("warning", _) => "warn",
        (name, _) => name,
    };
    let found = LEVELS.iter().position(|&(known, _)| known == name);
    found.ok_or_else(|| Expected::new("off, error, warn, info, debug or trace"))
}

#[cfg(test)]
#[path = "../tests/support/panicking.rs"]
mod panicking;

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::panicking::Panicking;
    use super::*;

    #[test]
    fn a_subscribers_panic_goes_no_further() {
        let events = Arc::default();
        tracing::subscriber::with_default(Panicking(Arc::clone(&events)), || log!(WARN, "hello"));
        assert_eq!(events.load(Relaxed), 1);
    }

    #[test]
    fn a_level_is_read_as_people_type_it() {
        let names =
            [" Debug\r", "TRACE", "Warning", "on", "0"].map(|it| LEVELS[parse(it).unwrap()].0);
        assert_eq!(names, ["debug", "trace", "warn", "debug", "off"]);
        assert_eq!(parse(" "), Ok(UNSET));
        assert!(parse("loud").is_err());
    }

    #[test]
    fn only_what_a_terminal_would_act_on_is_escaped() {
        assert_eq!(printable("é's \"\\\x1b[2J\n\u{202e}"), r#"é's "\\u{1b}[2J\n\u{202e}"#);
    }
}
