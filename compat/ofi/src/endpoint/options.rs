//! An endpoint's name, options, default flags and aliases, and cancelling.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tagwire::MAX_INJECT;

use super::{Endpoint, Shared, connected, contexts};
use crate::abi::*;
use crate::errno::{BAD_FLAGS, BAD_STATE, Errno, INVALID, Result, TOO_SMALL, UNSUPPORTED};
use crate::info::offer::{MAX_MESSAGE, RX_DEFAULTS, TX_DEFAULTS};
use crate::name::Name;
use crate::object::Object;
use crate::raw::{self, Out};

type This = Object<Endpoint>;

const NO_SUCH_OPTION: Errno = Errno(libc::ENOPROTOOPT);

pub static OPS: fi_ops_ep = fi_ops_ep {
    cancel: cancel as Call,
    getopt: getopt as Call,
    setopt: setopt as Call,
    tx_ctx: contexts::open_transmit as Call,
    rx_ctx: contexts::open_receive as Call,
    ..fi_ops_ep::UNSUPPORTED
};

pub static NAMES: fi_ops_cm = fi_ops_cm {
    getname: getname as Call,
    getpeer: connected::getpeer as Call,
    connect: connected::connect as Call,
    accept: connected::accept as Call,
    shutdown: connected::shutdown as Call,
    ..fi_ops_cm::UNSUPPORTED
};

impl Endpoint {
    /// Sets the default flags of the one direction that `flags` names.
    fn set_flags(&self, flags: u64) -> Result {
        let (current, allowed) = match flags & (FI_SEND | FI_RECV) {
            FI_SEND => (&self.tx_flags, TX_DEFAULTS),
            FI_RECV => (&self.rx_flags, RX_DEFAULTS),
            _ => return Err(INVALID),
        };
        BAD_FLAGS.unless(flags & !(allowed | FI_SEND | FI_RECV) == 0)?;
        current.store(flags & allowed, Relaxed);
        Ok(())
    }
}

pub unsafe extern "C" fn control(endpoint: &This, command: c_int, argument: *mut c_void) -> c_int {
    endpoint.status(|| match command {
        FI_ENABLE => endpoint.shared.enable(),
        FI_GETOPSFLAG | FI_SETOPSFLAG => {
            // SAFETY: these commands take flags.
            let flags = unsafe { argument.cast::<u64>().as_mut() }.ok_or(INVALID)?;
            *flags = match (command, *flags & (FI_SEND | FI_RECV)) {
                (FI_SETOPSFLAG, _) => return endpoint.set_flags(*flags),
                (_, FI_SEND) => endpoint.tx_flags(),
                (_, FI_RECV) => endpoint.rx_flags(),
                _ => return Err(INVALID),
            };
            Ok(())
        }
        FI_ALIAS => {
            // SAFETY: this command takes an `fi_alias`, which points at room for the result.
            let (flags, out) = unsafe {
                let alias = argument.cast::<fi_alias>().as_ref().ok_or(INVALID)?;
                (alias.flags, raw::room(alias.fid.cast(), 1)?.first_mut())
            };
            let alias = Endpoint {
                tx_flags: endpoint.tx_flags().into(),
                rx_flags: endpoint.rx_flags().into(),
                shared: Arc::clone(&endpoint.shared),
            };
            alias.set_flags(flags)?;
            Object::open(out, endpoint.head.fid.context, alias, super::head)
        }
        _ => Err(UNSUPPORTED),
    })
}

/// It succeeds either way: an operation that was too far on completes as usual.
extern "C" fn cancel(endpoint: &This, context: *mut c_void) -> isize {
    endpoint.count(|| {
        endpoint.shared.domain.tagwire.cancel_in(endpoint.shared.group, context.addr() as u64);
        Ok(0)
    })
}

/// The value of an option that is a fixed limit.
fn limit(option: c_int) -> Result<usize> {
    match option {
        FI_OPT_MAX_MSG_SIZE..=FI_OPT_MAX_RMA_SIZE => Ok(MAX_MESSAGE),
        FI_OPT_INJECT_MSG_SIZE..=FI_OPT_INJECT_RMA_SIZE => Ok(MAX_INJECT),
        FI_OPT_CM_DATA_SIZE => Ok(connected::MAX_DATA),
        _ => Err(NO_SUCH_OPTION),
    }
}

unsafe extern "C" fn getopt(
    endpoint: &This,
    level: c_int,
    option: c_int,
    out: *mut usize,
    len: Option<&mut usize>,
) -> c_int {
    endpoint.status(|| {
        let own = (option == FI_OPT_MIN_MULTI_RECV).then_some(&endpoint.shared.min_multi_recv);
        // SAFETY: the program passes room with its length.
        unsafe { get_option((level, option), own.map(|it| it.load(Relaxed)), out, len) }
    })
}

/// Gives the endpoint's `own` value of an option, or else the one that all have.
///
/// # Safety
/// `out` is null or has room for `len` bytes.
pub unsafe fn get_option(
    (level, option): (c_int, c_int),
    own: Option<usize>,
    out: *mut usize,
    len: Option<&mut usize>,
) -> Result {
    NO_SUCH_OPTION.unless(level == FI_OPT_ENDPOINT)?;
    let value = own.map_or_else(|| limit(option), Ok)?;
    let room = std::mem::replace(len.ok_or(INVALID)?, size_of::<usize>());
    TOO_SMALL.unless(room >= size_of::<usize>())?;
    // SAFETY: the caller promises this.
    let out: Out<'_, usize> = unsafe { raw::room(out, 1) }?.first_mut();
    out.ok_or(INVALID)?.write(value);
    Ok(())
}

unsafe extern "C" fn setopt(
    endpoint: &This,
    level: c_int,
    option: c_int,
    value: *const u8,
    len: usize,
) -> c_int {
    endpoint.status(|| {
        NO_SUCH_OPTION.unless(level == FI_OPT_ENDPOINT)?;
        // SAFETY: the program passes a value with its length.
        let value = unsafe { raw::array(value, len) }?;
        let size = || value.try_into().map(usize::from_ne_bytes).map_err(|_| INVALID);
        match option {
            FI_OPT_MIN_MULTI_RECV => {
                size().map(|size| endpoint.shared.min_multi_recv.store(size, Relaxed))
            }
            // Nothing here calls CUDA, whether or not it may.
            FI_OPT_CUDA_API_PERMITTED => Ok(()),
            // A program may promise to stay below a limit, which changes nothing here.
            _ => INVALID.unless(limit(option)? >= size()?),
        }
    })
}

unsafe extern "C" fn getname(endpoint: &This, buffer: *mut u8, len: Option<&mut usize>) -> c_int {
    endpoint.status(|| {
        let shared = &endpoint.shared;
        BAD_STATE.unless(shared.has_number())?;
        let passive = shared.connected.as_ref().and_then(|it| it.passive_name());
        // SAFETY: the program passes a buffer with its length.
        unsafe { passive.unwrap_or(shared.name()).write(shared.domain.format, buffer, len) }
    })
}

impl Shared {
    pub(super) fn name(&self) -> Name {
        let (domain, number) = (&self.domain, self.number());
        let has_fixed_port = domain.has_fixed_port && number == 0;
        Name { address: domain.tagwire.address(), number, has_fixed_port }
    }
}
