//! Names of 16 bits for the endpoints of one host, as InfiniBand's LIDs are for a subnet.
//!
//! An endpoint's local id is its port, so nothing has to be registered or looked up.

use std::ops::Range;

use tagwire_driver::context::Contexts;
use tagwire_driver::{Error as DriverError, Port};

use crate::{Address, Config, Endpoint, OpenError};

/// Above the ports that names hash to, and below those that listeners pick and InfiniBand's
/// multicast LIDs.
const IDS: Range<u16> = 0x8000..0xc000;
const TRIES: usize = 64;

/// On `emu` a port alone names an endpoint only if it was asked for.
fn local_id(address: Address) -> Option<u16> {
    (address.is_routable() || address.socket().ip().is_unspecified()).then(|| address.port())
}

/// `port` if it has a local id, or else one on the same device that has.
pub(crate) fn with_local_id(
    port: Box<Port>,
    config: &Config,
    open: impl Fn(&Config) -> Result<Box<Port>, OpenError>,
) -> Result<Box<Port>, OpenError> {
    if !config.has_local_id || local_id(port.address()).is_some() {
        return Ok(port);
    }
    let mut tries = TRIES;
    loop {
        let id = IDS.start + (tagwire_os::random()? % IDS.len() as u64) as u16;
        match open(&config.clone().device(port.device_with_port(id).to_string())) {
            Err(OpenError(DriverError::PortTaken(_))) if tries > 1 => tries -= 1,
            opened => return opened,
        }
    }
}

impl Config {
    /// Makes sure that the endpoint has a [local id](Endpoint::local_id).
    pub fn local_id(self, has_local_id: bool) -> Self {
        Self { has_local_id, ..self }
    }
}

impl Endpoint {
    /// A short name that holds among this host's endpoints on the same device. On `emu` there is
    /// none unless [`Config::local_id`] asks for one.
    pub fn local_id(&self) -> Option<u16> {
        local_id(self.address())
    }

    /// The address of whichever endpoint has that local id, to [join](super::Connection::join) or
    /// to send datagrams to.
    pub fn address_of(&self, local_id: u16) -> Address {
        match self.address() {
            own if self.local_id() == Some(local_id) => own,
            own if own.is_routable() => own.with_port(local_id),
            _ => Address::from_bits(0).with_port(local_id),
        }
    }
}
