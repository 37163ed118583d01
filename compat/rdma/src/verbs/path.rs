//! LIDs, GIDs and address handles. A LID is an endpoint's local id, and a GID its address under the
//! link-local prefix.
//!
//! An IPv6 address does not fit, so its GID holds the process's own short form of it, under a prefix
//! that no other process takes.

use std::ffi::c_int;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tagwire::Address;
use tagwire_compat::explain;
use tagwire_compat::objects::{Held, Table};
use tagwire_compat::process::Uninherited;

use super::destroy;
use super::device::device;
use super::memory::{DOMAINS, Domain};
use crate::abi::verbs::*;
use crate::call::*;

const PREFIX: u64 = (0xfe80_u64 << 48).to_be();

pub static HANDLES: Uninherited<Table<Ah, Handle>> = Uninherited::new();

pub struct Handle {
    pub address: Address,
    _pd: Held<Pd, Domain>,
}

/// The next header of a datagram whose sender has an IPv4 address, and of one whose has IPv6.
const INFINIBAND: u8 = 0x1b;
const UDP: u8 = 17;

/// 48 bits that are random for each process, a forked child too, follow `fe80`.
fn private_prefix() -> u64 {
    static SEED: AtomicU64 = AtomicU64::new(0);
    let random = RandomState::new().hash_one(0) | 1;
    let seed = SEED.compare_exchange(0, random, Relaxed, Relaxed).err().unwrap_or(random);
    PREFIX | ((seed >> 16 ^ u64::from(std::process::id()) << 1) | 1).to_be()
}

pub fn gid_of(address: Address) -> Gid {
    let prefix = if address.is_ipv6() { private_prefix() } else { PREFIX };
    Gid { prefix, interface: address.id().to_be() }
}

pub fn path_to(address: Address) -> AhAttr {
    let grh = GlobalRoute { dgid: gid_of(address), hop_limit: 64, ..Default::default() };
    let is_global = (address.incarnation() != 0).into();
    AhAttr { grh, dlid: address.port(), is_global, port_num: 1, ..Default::default() }
}

/// Call when a peer could not be reached. One that was named by its LID may be on another host.
#[cold]
pub fn explain_lid(address: Address) {
    if address.incarnation() == 0 {
        explain(format_args!(
            "nothing on this host answers to LID {:#06x}; between hosts, use GID 0 or rdma_cm",
            address.port()
        ));
    }
}

pub fn address_of(path: &AhAttr) -> Result<Address> {
    if path.is_global == 0 {
        return require(path.dlid != 0).and_then(|()| Ok(device()?.endpoint.address_of(path.dlid)));
    }
    let Gid { prefix, interface } = path.grh.dgid;
    let address = Address::from_id(u64::from_be(interface));
    require(address.incarnation() != 0)?;
    let is_ours = prefix == gid_of(address).prefix;
    if !is_ours && address.is_ipv6() {
        explain(
            "the GID of an IPv6 endpoint means nothing to another process; connect with rdma_cm",
        );
    }
    require(is_ours).map(|()| address)
}

/// The 40 bytes that a datagram's receiver finds ahead of it. An IPv6 sender's whole address takes
/// the place of both GIDs.
pub fn route_header(from: Address, to: Address, len: usize) -> Vec<u8> {
    const VERSION: [u8; 4] = [0x60, 0, 0, 0];
    let gid = |address: Address| [PREFIX.to_ne_bytes(), address.to_bits().to_be_bytes()].concat();
    let (next, gids) = match from.is_ipv6() {
        true => (UDP, [&from.to_bytes()[..], &[0; 12]].concat()),
        false => (INFINIBAND, [gid(from), gid(to)].concat()),
    };
    [&VERSION[..], &(len as u16).to_be_bytes(), &[next, 64], &gids].concat()
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_ah(pd: *mut Pd, path: Option<&AhAttr>) -> *mut Ah {
    pointer(|| {
        let (domain, address) = (DOMAINS.get(pd).required()?, address_of(path.required()?)?);
        device()?.forget_lost_peers();
        let public = Ah { context: domain.edit(|pd| pd.context), pd, handle: 0 };
        Ok(HANDLES.insert(public, Handle { address, _pd: domain.hold() }).pointer())
    })
}

/// The header lies in a receive's buffer, which need not be aligned.
type Header = [u8; size_of::<Grh>()];

fn path_back(wc: Option<&Wc>, header: Option<&Header>) -> Result<AhAttr> {
    require(wc.required()?.wc_flags & IBV_WC_GRH != 0)?;
    let (head, gids) = header.required()?.split_at(std::mem::offset_of!(Grh, sgid));
    Ok(path_to(match head {
        [.., UDP, _] => {
            Address::from_bytes(*gids.first_chunk().required()?).map_err(|_| Errno::NOMEM)?
        }
        _ => Address::from_bits(u64::from_be_bytes(*gids[8..].first_chunk().required()?)),
    }))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_init_ah_from_wc(
    _context: *mut Context,
    _port: u8,
    wc: Option<&Wc>,
    header: Option<&Header>,
    out: Out<'_, AhAttr>,
) -> c_int {
    minus_one(|| {
        out.required()?.write(path_back(wc, header)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_ah_from_wc(
    pd: *mut Pd,
    wc: Option<&Wc>,
    header: Option<&Header>,
    _port: u8,
) -> *mut Ah {
    pointer(|| Ok(ibv_create_ah(pd, Some(&path_back(wc, header)?))))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_ah(ah: *mut Ah) -> c_int {
    code(|| destroy(&HANDLES, ah))
}
