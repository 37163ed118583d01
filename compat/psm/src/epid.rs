//! Endpoint ids: an address's bits, with the top two clear.
//!
//! The vendor's ids have those clear, and Mercury refuses one that does not. So the top two bits of
//! the IPv4 address move to the top of the incarnation, which no endpoint uses.

use tagwire::Address;

const TOP: u64 = 0b11 << 62;
const SHIFT: u32 = 48;
const SPARE: u64 = TOP >> SHIFT;

pub fn of(address: Address) -> u64 {
    let bits = address.to_bits();
    bits & !TOP | (bits & TOP) >> SHIFT
}

/// Also takes an endpoint's plain [`Address::to_bits`], as a Rust peer would give it.
pub fn address(epid: u64) -> Address {
    Address::from_bits(epid & !SPARE | (epid & SPARE) << SHIFT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_has_its_top_bits_clear_and_leads_back() {
        for host in ["0.1.2.3", "10.0.0.1", "127.0.0.1", "172.16.0.1", "192.168.255.255"] {
            let endpoint: Address = format!("{host}:65535/3fff").parse().unwrap();
            assert_eq!(of(endpoint) >> 62, 0);
            assert_eq!([of(endpoint), endpoint.to_bits()].map(address), [endpoint; 2]);
        }
    }
}
