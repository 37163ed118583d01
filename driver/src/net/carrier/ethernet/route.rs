//! Our address, and the way to everyone else's.

use std::net::{IpAddr, Ipv4Addr};

use crate::frame::Mac;
use crate::host::InterfaceAddress;
use crate::{Error, Options, values};

/// RFC 2544 sets 198.18.0.0/15 aside for test benches, so no real peer is in it.
const EMULATED_NETWORK: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);

/// The options `ip=`, `gateway=` and `vlan=`.
#[derive(Clone, Copy, Debug)]
pub struct Addressing {
    pub ip: Option<InterfaceAddress>,
    pub gateway: Option<IpAddr>,
    pub vlan: Option<u16>,
}

impl Addressing {
    pub fn take(options: &mut Options) -> Result<Self, Error> {
        let ip = InterfaceAddress::take(options)?;
        let gateway = options.take("gateway", values::ip)?;
        let vlan = options.take("vlan", values::count_in(1..=4094))?;
        ip.zip(gateway).map_or(Ok(()), |(ip, gateway)| ip.check_gateway(gateway))?;
        Ok(Self { ip, gateway, vlan })
    }
}

#[derive(Debug)]
pub struct Routes {
    pub own: InterfaceAddress,
    gateway: Option<IpAddr>,
}

impl Routes {
    /// With no address given, makes one from the plug that ends an emulated NIC's `mac`.
    pub fn new(Addressing { ip, gateway, .. }: Addressing, mac: Mac) -> Result<Self, Error> {
        let emulated = Ipv4Addr::from_bits(EMULATED_NETWORK.to_bits() + 1 + u32::from(mac.0[5]));
        let own = ip
            .or(InterfaceAddress::new(emulated.into(), 16))
            .expect("a host can have that address");
        gateway.map_or(Ok(()), |gateway| own.check_gateway(gateway))?;
        Ok(Self { own, gateway })
    }

    /// The neighbour that takes packets for `ip`.
    #[inline]
    pub fn next_hop(&self, ip: IpAddr) -> Option<IpAddr> {
        if self.own.is_neighbour(ip) {
            Some(ip)
        } else {
            self.gateway.filter(|_| self.own.is_peer(ip))
        }
    }
}
