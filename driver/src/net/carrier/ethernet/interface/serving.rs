//! An interface whose ports are other processes'.

use tagwire_os::Poller;

use super::Interface;
use crate::net::carrier::ethernet::port::Port;
use crate::{Error, Locator};

impl Interface {
    /// The port by which a service polls and sleeps. No endpoint can have it.
    pub const SERVICE_PORT: u16 = 0;

    /// Opens that port, as [`bind`](Self::bind) does any other.
    pub fn serve(&mut self, poller: &Poller) -> Result<Locator, Error> {
        self.nic.link()?;
        self.ports.insert(Self::SERVICE_PORT, Port::new(0, poller)?);
        Ok(Locator::new(self.routes.own.ip(), Self::SERVICE_PORT))
    }

    /// The name of the NIC's driver.
    pub fn driver(&self) -> &'static str {
        self.nic.info().driver
    }

    /// Whether the NIC can take a datagram, and a request for its address.
    pub fn has_room(&mut self) -> bool {
        matches!(self.nic.tx_room(0, 2), Ok(2))
    }

    /// Whether a client of this interface is at `locator`.
    pub fn is_client(&self, locator: Locator) -> bool {
        locator.ip() == self.routes.own.ip() && self.clients.slot_of(locator.port()).is_some()
    }

    /// Readies a port for a new client.
    pub fn open_for_client(&mut self, port: u16) -> Result<(), Error> {
        // A hint would quote them to the wrong process.
        self.held.retain(|held| held.port != port);
        if let Some(kernel) = &mut self.kernel {
            kernel.open_port(port)?;
        }
        Ok(())
    }

    pub fn close_for_client(&mut self, port: u16) {
        self.kernel.iter_mut().for_each(|kernel| kernel.close_port(port));
    }
}
