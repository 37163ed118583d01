use tagwire_os::OsError;

/// Why a device could not be opened or used.
///
/// Match `Unavailable`, `XdpUnavailable`, `NoFreeNic`, `Record`, `Service` and `KeyFile` with `(..)`, and display the error for the details.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A system call failed.
    #[error(transparent)]
    Os(#[from] OsError),

    /// A name, option or variable has a value that it cannot take.
    #[error("{what} cannot be \"{value}\": expected {expected}")]
    #[non_exhaustive]
    Invalid {
        /// What was being read.
        what: String,
        /// What it said.
        value: String,
        /// The accepted forms.
        expected: String,
    },

    /// Another endpoint or program has the UDP port that was asked for.
    #[error("{0} is in use; name another with port=, or leave that out to get a free one")]
    PortTaken(std::net::SocketAddrV4),

    /// The same, at an IPv6 address.
    #[error("{0} is in use; name another with port=, or leave that out to get a free one")]
    Ipv6PortTaken(std::net::SocketAddrV6),

    /// The endpoint's own IPv6 address is one too many.
    #[error(transparent)]
    TooManyHosts(#[from] crate::TooManyHosts),

    /// The device did not do something within its deadline.
    #[error("the device did not {0} in time")]
    Timeout(&'static str),

    /// The device did something that its datasheet rules out.
    #[error("the device misbehaved: {0}")]
    Misbehaved(&'static str),

    /// The device's registers read all ones, or its socket was closed.
    #[error("the device is gone: it was unplugged or has failed")]
    Unplugged,

    /// The device failed earlier, with this error.
    #[error("the device was stopped after an error: {0}")]
    Stopped(String),

    /// Another process has a NIC that only one can drive.
    #[error(
        "{0} is in use by another process; share it with `tagwire serve`, or use udp: or another NIC"
    )]
    NicTaken(String),

    /// `tagwire serve` has the NIC, and cannot be used.
    #[error(transparent)]
    Service(
        #[doc(hidden)]
        #[from]
        crate::net::carrier::service::ServiceError,
    ),

    /// A vhost-user socket could not be set up.
    #[error("vhost-user:{}: {source}", path.display())]
    #[non_exhaustive]
    VhostSocket {
        /// The socket.
        path: std::path::PathBuf,
        /// What failed.
        source: OsError,
    },

    /// Bytes do not fit in a frame.
    #[error("a frame of {len} bytes is longer than the {capacity} that the MTU allows")]
    #[non_exhaustive]
    FrameTooLong {
        /// The length wanted.
        len: usize,
        /// The most that fits, with the Ethernet header.
        capacity: usize,
    },

    /// A PCI NIC cannot be taken, for reasons that come with their remedies.
    #[error(transparent)]
    Unavailable(
        #[doc(hidden)]
        #[from]
        crate::host::Unavailable,
    ),

    /// The same, for an interface that `xdp:` names.
    #[error(transparent)]
    XdpUnavailable(
        #[doc(hidden)]
        #[from]
        crate::xdp::Unavailable,
    ),

    /// `auto` found no NIC, and the caller cannot do without one.
    #[error(transparent)]
    NoFreeNic(
        #[doc(hidden)]
        #[from]
        crate::host::NoFreeNic,
    ),

    /// What `tagwire bind` noted about a NIC cannot be read.
    #[error(transparent)]
    Record(
        #[doc(hidden)]
        #[from]
        crate::host::RecordError,
    ),

    /// A variable that should hold the network key does not.
    #[error("{name} holds no key: {source}")]
    #[non_exhaustive]
    Key {
        /// The variable.
        name: String,
        /// What is wrong with its value.
        source: crate::ParseKeyError,
    },

    /// The network key's file cannot be used, for a reason that comes with its remedy.
    #[error(transparent)]
    KeyFile(
        #[doc(hidden)]
        #[from]
        crate::KeyFileError,
    ),

    /// The bus or device lacks something.
    #[error("this device does not support {0}")]
    Unsupported(&'static str),
}

impl Error {
    pub(crate) fn port_taken(locator: crate::Locator) -> Self {
        match locator.into() {
            std::net::SocketAddr::V4(socket) => Self::PortTaken(socket),
            std::net::SocketAddr::V6(socket) => Self::Ipv6PortTaken(socket),
        }
    }

    /// Internal: an [`Invalid`](Self::Invalid) error.
    #[doc(hidden)]
    pub fn invalid(
        what: impl Into<String>,
        value: impl Into<String>,
        expected: impl Into<String>,
    ) -> Self {
        Self::Invalid { what: what.into(), value: value.into(), expected: expected.into() }
    }
}
