//! Settings, from the environment or from the program.

use std::time::Duration;

use tagwire_driver::context::{MAX_EAGER, MAX_PIO};
use tagwire_driver::values::{self, Expected};
use tagwire_driver::{DeviceSpec, Error as DriverError};

use crate::{Job, OpenError, Security};

/// What the engine needs of a [`Config`].
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub pio: usize,
    pub eager: usize,
    pub unexpected: usize,
    pub announcements: usize,
    pub spill: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            pio: MAX_PIO,
            eager: MAX_EAGER,
            unexpected: 64 << 20,
            announcements: 1_000_000,
            spill: 32 << 20,
        }
    }
}

/// How to open an [`Endpoint`](crate::Endpoint). Each setting names its variable.
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(crate) device: String,
    pub(crate) job: Job,
    pub(crate) security: Security,
    pub(crate) local: bool,
    pub(crate) limits: Limits,
    pub(crate) timeout: Duration,
    pub(crate) prints_stats: bool,
    pub(crate) has_local_id: bool,
}

impl Default for Config {
    /// The defaults, whatever the environment says. It only tells where this user's key is.
    fn default() -> Self {
        Self {
            device: "emu".to_owned(),
            job: Job::default(),
            security: Security::default(),
            local: true,
            limits: Limits::default(),
            timeout: Duration::from_secs(10),
            prints_stats: false,
            has_local_id: false,
        }
    }
}

impl Config {
    /// The defaults, changed by any `TAGWIRE_` variables. An empty variable counts as unset.
    pub fn from_env() -> Result<Self, OpenError> {
        Self::from_env_with_prefix("")
    }

    /// Like [`from_env`](Self::from_env), for a library that has variables of its own: with the
    /// prefix `FI_`, `FI_TAGWIRE_DEVICE` comes before `TAGWIRE_DEVICE`.
    #[doc(hidden)]
    pub fn from_env_with_prefix(prefix: &str) -> Result<Self, OpenError> {
        let lookup = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        Self::read(&Variables { prefix, lookup: &lookup }).map_err(OpenError)
    }

    fn read(variables: &Variables<'_>) -> Result<Self, DriverError> {
        let mut config = Self::default();
        if let Some((name, device)) = variables.find("TAGWIRE_DEVICE") {
            device.parse::<DeviceSpec>().map_err(|error| match error {
                DriverError::Invalid { what, value, expected, .. } => {
                    DriverError::invalid(format!("in {name}, {what}"), value, expected)
                }
                other => other,
            })?;
            config.device = device;
        }
        if let Some((_, job)) = variables.find("TAGWIRE_JOB") {
            config.job = Job::named(&job);
        }
        config.security = Security::from_variables(&|name| variables.find(name))?;
        let Self { local, prints_stats, timeout, limits, .. } = &mut config;
        variables.read("TAGWIRE_LOCAL", values::switch, local)?;
        variables.read("TAGWIRE_STATS", values::switch, prints_stats)?;
        variables.read("TAGWIRE_TIMEOUT", values::time_limit, timeout)?;
        for (name, most, limit) in [
            ("TAGWIRE_PIO_LIMIT", MAX_PIO, &mut limits.pio),
            ("TAGWIRE_EAGER_LIMIT", MAX_EAGER, &mut limits.eager),
        ] {
            variables.read(name, values::size_in(0..=most), limit)?;
        }
        let Limits { unexpected, spill, announcements, .. } = limits;
        variables.read("TAGWIRE_UNEXPECTED_BUDGET", values::size, unexpected)?;
        variables.read("TAGWIRE_SPILL_BUDGET", values::size, spill)?;
        variables.read(
            "TAGWIRE_MAX_ANNOUNCEMENTS",
            values::count_in(1..=usize::MAX),
            announcements,
        )?;
        Ok(config)
    }

    /// The device and its options, such as `udp:eth0`. `TAGWIRE_DEVICE`; `emu` by default.
    pub fn device(self, name: impl Into<String>) -> Self {
        Self { device: name.into(), ..self }
    }

    /// The job key, which peers must share. `TAGWIRE_JOB` gives a name for [`Job::named`].
    pub fn job(self, job: Job) -> Self {
        Self { job, ..self }
    }

    /// How links between hosts are protected. `TAGWIRE_SECURITY`, `TAGWIRE_KEY` and
    /// `TAGWIRE_KEY_FILE`; by default with [this user's key](Security::UserKey).
    pub fn security(self, security: Security) -> Self {
        Self { security, ..self }
    }

    /// Has peers share both `job` and the key so far, for interfaces that have keys of their own.
    #[doc(hidden)]
    pub fn within_job(self, job: Job) -> Self {
        Self { job: Job::new(self.job.key() ^ job.key()), ..self }
    }

    /// What [`timeout`](Self::timeout) has set.
    #[doc(hidden)]
    pub fn patience(&self) -> Duration {
        self.timeout
    }

    /// Whether peers on this host are reached through `emu` even when a network device is open.
    /// `TAGWIRE_LOCAL`; on by default.
    pub fn local(self, local: bool) -> Self {
        Self { local, ..self }
    }

    /// How long to wait for a connection, for a silent network peer, and at closing for a peer
    /// that takes nothing. `TAGWIRE_TIMEOUT`; 10 s by default. Zero fails the open, and
    /// [`Duration::MAX`], which the variable calls `off`, waits for ever.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The longest message sent by PIO. `TAGWIRE_PIO_LIMIT`; by default, and at most, 1 KiB.
    pub fn pio_limit(mut self, bytes: usize) -> Self {
        self.limits.pio = bytes.min(MAX_PIO);
        self
    }

    /// The longest message sent without a rendezvous. `TAGWIRE_EAGER_LIMIT`; by default, and at
    /// most, 64 KiB.
    pub fn eager_limit(mut self, bytes: usize) -> Self {
        self.limits.eager = bytes.min(MAX_EAGER);
        self
    }

    /// The memory for messages that no receive has matched, past which senders only announce
    /// theirs. `TAGWIRE_UNEXPECTED_BUDGET`; 64 MiB by default.
    pub fn unexpected_budget(mut self, bytes: usize) -> Self {
        self.limits.unexpected = bytes;
        self
    }

    /// The unmatched announcements past which senders wait. `TAGWIRE_MAX_ANNOUNCEMENTS`; a million
    /// by default, and at least one.
    pub fn max_announcements(mut self, count: usize) -> Self {
        self.limits.announcements = count.max(1);
        self
    }

    /// The memory for short blocking sends that cannot leave yet, past which they wait.
    /// `TAGWIRE_SPILL_BUDGET`; 32 MiB by default.
    pub fn spill_budget(mut self, bytes: usize) -> Self {
        self.limits.spill = bytes;
        self
    }
}

struct Variables<'a> {
    prefix: &'a str,
    lookup: &'a dyn Fn(&str) -> Option<String>,
}

impl Variables<'_> {
    /// The name that the user set, with or without the prefix, and its value.
    fn find(&self, name: &str) -> Option<(String, String)> {
        [format!("{}{name}", self.prefix), name.to_owned()].into_iter().find_map(|name| {
            let value = (self.lookup)(&name)?.trim().to_owned();
            (!value.is_empty()).then_some((name, value))
        })
    }

    fn read<T>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, Expected>,
        setting: &mut T,
    ) -> Result<(), DriverError> {
        if let Some((name, text)) = self.find(name) {
            *setting = parse(&text).map_err(|expected| expected.of(name, text))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_all(set: &[(&str, &str)]) -> Result<Config, String> {
        let lookup = |asked: &str| Some(set.iter().find(|(name, _)| *name == asked)?.1.to_owned());
        Config::read(&Variables { prefix: "FI_", lookup: &lookup }).map_err(|it| it.to_string())
    }

    fn with(name: &str, value: &str) -> Result<Config, String> {
        with_all(&[(name, value)])
    }

    #[test]
    fn case_and_spaces_do_not_matter() {
        let config = with_all(&[
            ("TAGWIRE_DEVICE", " UDP:lo\r"),
            ("TAGWIRE_JOB", " night "),
            ("TAGWIRE_LOCAL", " OFF "),
            ("TAGWIRE_STATS", "Yes\n"),
            ("TAGWIRE_TIMEOUT", "500 MS"),
            ("TAGWIRE_PIO_LIMIT", "\t64 B"),
            ("TAGWIRE_EAGER_LIMIT", "16K"),
            ("TAGWIRE_UNEXPECTED_BUDGET", "1 gib"),
            ("TAGWIRE_SPILL_BUDGET", " 2MB"),
            ("TAGWIRE_MAX_ANNOUNCEMENTS", " 7 "),
        ]);
        let Config { device, job, local, prints_stats, timeout, limits, .. } = config.unwrap();
        assert_eq!((&*device, job), ("UDP:lo", Job::named("night")));
        assert_eq!((local, prints_stats, timeout), (false, true, Duration::from_millis(500)));
        let Limits { pio, eager, unexpected, spill, announcements, .. } = limits;
        assert_eq!(
            [pio, eager, unexpected, spill, announcements],
            [64, 1 << 14, 1 << 30, 2 << 20, 7]
        );
        assert!(with("TAGWIRE_LOCAL", " ").unwrap().local);
    }

    #[test]
    fn each_variable_is_read_as_its_kind_of_value() {
        assert_eq!(with("TAGWIRE_TIMEOUT", "Off").unwrap().timeout, Duration::MAX);
        assert_eq!(with("TAGWIRE_TIMEOUT", "1h").unwrap().timeout, Duration::from_secs(3600));
        assert_eq!(with("TAGWIRE_SPILL_BUDGET", "1M").unwrap().limits.spill, 1 << 20);
        assert_eq!(
            with("TAGWIRE_MAX_ANNOUNCEMENTS", "2M").unwrap().limits.announcements,
            2_000_000
        );
    }

    #[test]
    fn the_key_is_never_shown() {
        let key = "5a".repeat(32);
        let config = with("TAGWIRE_KEY", &key).unwrap();
        assert!(matches!(&config.security, Security::Key(read) if read.reveal() == key));
        let short = with("TAGWIRE_KEY", &key[1..]).unwrap_err();
        assert!(short.contains("TAGWIRE_KEY") && short.contains("63"), "{short}");
        for text in [format!("{config:?}"), short, with("TAGWIRE_SECURITY", &key).unwrap_err()] {
            assert!(!text.contains("5a5a") && !text.contains("90, 90"), "{text}");
        }
    }

    #[test]
    fn a_variable_with_the_prefix_wins_unless_it_is_empty() {
        let local = |value| with_all(&[("TAGWIRE_LOCAL", "off"), ("FI_TAGWIRE_LOCAL", value)]);
        assert!(local("on").unwrap().local);
        assert!(!local("").unwrap().local);
    }

    #[test]
    fn a_wrong_value_names_its_variable_and_the_accepted_forms() {
        for (name, value, form) in [
            ("TAGWIRE_DEVICE", "tcp", "udp:IP"),
            ("TAGWIRE_LOCAL", "Maybe", "on or off"),
            ("TAGWIRE_SECURITY", "some", "on or off"),
            ("TAGWIRE_STATS", "2", "on or off"),
            ("TAGWIRE_TIMEOUT", "0", "above zero"),
            ("TAGWIRE_TIMEOUT", "soon", "500ms"),
            ("TAGWIRE_PIO_LIMIT", "1G", "from 0 to"),
            ("TAGWIRE_EAGER_LIMIT", "1G", "from 0 to"),
            ("TAGWIRE_UNEXPECTED_BUDGET", "-1", "4KiB"),
            ("TAGWIRE_SPILL_BUDGET", "lots", "4KiB"),
            ("TAGWIRE_MAX_ANNOUNCEMENTS", "0", "from 1 to"),
        ] {
            for name in [name, &format!("FI_{name}")] {
                let error = with(name, value).unwrap_err();
                assert!([name, value, form].iter().all(|part| error.contains(part)), "{error}");
            }
        }
    }
}
