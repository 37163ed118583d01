//! What a `psm2_epaddr_t` points to, and the way to it from a message's source.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, Mutex, OnceLock};

use tagwire::{Address, Peer};

use crate::handle::EpHandle;

const ROOT_BITS: u32 = 8;
const CHILD_BITS: u32 = 2;

type Branch = OnceLock<Arc<Epaddr>>;

/// One endpoint's view of another.
pub struct Epaddr {
    pub peer: Peer,
    pub ep: EpHandle,
    /// The program's own.
    pub context: AtomicPtr<c_void>,
    pub label: Mutex<Option<String>>,
    pub is_disconnected: AtomicBool,
    /// Its loss has been printed, or need not be.
    pub is_mourned: AtomicBool,
    children: [Branch; 1 << CHILD_BITS],
}

impl Epaddr {
    #[inline(always)]
    pub fn as_ptr(&self) -> *const c_void {
        std::ptr::from_ref(self).cast()
    }
}

/// A hash trie that only grows. Every receive's status needs a search, which takes no lock, and an
/// entry never moves.
pub struct Peers {
    ep: EpHandle,
    roots: [Branch; 1 << ROOT_BITS],
}

impl Peers {
    /// Out of line, so that its table is not on the stack while the device opens.
    #[inline(never)]
    pub fn new(ep: EpHandle) -> Arc<Self> {
        Arc::new(Self { ep, roots: [const { OnceLock::new() }; _] })
    }

    /// Follows `peer`'s path for as long as `enter` gives entries.
    #[inline(always)]
    fn search<'a>(
        &'a self,
        peer: Peer,
        enter: impl Fn(&'a Branch) -> Option<&'a Epaddr>,
    ) -> Option<&'a Epaddr> {
        let mut path = peer.to_bits()[0].wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut entry = enter(&self.roots[(path >> (64 - ROOT_BITS)) as usize])?;
        path <<= ROOT_BITS;
        while entry.peer != peer {
            entry = enter(&entry.children[(path >> (64 - CHILD_BITS)) as usize])?;
            path <<= CHILD_BITS;
        }
        Some(entry)
    }

    #[inline(always)]
    pub fn find(&self, address: Address) -> Option<&Epaddr> {
        self.search(Peer::unconnected(address), |branch| branch.get().map(|entry| &**entry))
    }

    /// The entry for `peer`, which is made if the peer connected first.
    #[inline(always)]
    pub fn entry(&self, peer: Peer) -> &Epaddr {
        self.find(peer.address()).unwrap_or_else(|| self.insert(peer))
    }

    /// Keeps all the entries in place, without the table.
    pub fn share(&self) -> Vec<Arc<Epaddr>> {
        self.roots.iter().filter_map(OnceLock::get).cloned().collect()
    }

    #[cold]
    fn insert(&self, peer: Peer) -> &Epaddr {
        let make = || {
            Arc::new(Epaddr {
                peer,
                ep: self.ep,
                context: AtomicPtr::default(),
                label: Mutex::default(),
                is_disconnected: AtomicBool::new(false),
                is_mourned: AtomicBool::new(false),
                children: Default::default(),
            })
        };
        self.search(peer, |branch| Some(branch.get_or_init(make)))
            .expect("every branch on the way has an entry")
    }
}
