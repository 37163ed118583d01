//! Initializing the library, and error handlers.

use std::ffi::{c_char, c_int, c_void};

use rustix::rand::{GetRandomFlags, getrandom};
use tagwire_compat::{lock, memory};

use super::{call, required};
use crate::abi::{
    Code, HANDLER_DEFAULT, HANDLER_NONE, Interface, LIB_REFCOUNT_CAP, MULTI_EP_CAP, Uuid,
};
use crate::fault::{Fault, Handler, HandlerFn, Token};
use crate::handle::{EpHandle, EpPointer};
use crate::library;

fn initialize(interface: Interface, major: Option<&mut c_int>, minor: Option<&mut c_int>) -> Code {
    call(EpHandle::NULL, || {
        let (major, minor) = (required(major, "major")?, required(minor, "minor")?);
        let version = interface.version();
        if !(1..=version.0).contains(major) {
            let message = format!("version {major}.{minor} was asked of a library for {version:?}");
            return Err(Fault::new(Code::INIT_BAD_API_VERSION, message));
        }
        (*major, *minor) = version;
        library::initialize(interface);
        Ok(Code::OK)
    })
}

#[unsafe(no_mangle)]
extern "C" fn psm2_init(major: Option<&mut c_int>, minor: Option<&mut c_int>) -> Code {
    initialize(Interface::Psm2, major, minor)
}

#[unsafe(no_mangle)]
extern "C" fn psm_init(major: Option<&mut c_int>, minor: Option<&mut c_int>) -> Code {
    initialize(Interface::Psm, major, minor)
}

#[unsafe(no_mangle)]
extern "C" fn psm2_get_capability_mask(wanted: u64) -> u64 {
    wanted & (MULTI_EP_CAP | LIB_REFCOUNT_CAP)
}

twins! {
    fn psm2_finalize / psm_finalize() -> Code {
        call(EpHandle::NULL, library::finalize)
    }

    fn psm2_error_register_handler / psm_error_register_handler(
        ep: EpPointer, handler: *const c_void,
    ) -> Code {
        let ep = ep.handle();
        call(ep, || {
            let handler = match handler.addr() as isize {
                0 => return Err(Fault::null("the handler")),
                HANDLER_DEFAULT => Handler::Default,
                HANDLER_NONE => Handler::None,
                // SAFETY: the header allows only the three values above, or a function of this
                // type.
                _ => Handler::Custom(unsafe { std::mem::transmute::<*const c_void, HandlerFn>(handler) }),
            };
            match ep {
                EpHandle::NULL => library::state().handler = handler,
                _ => *lock(&library::endpoint(ep)?.handler) = handler,
            }
            Ok(Code::OK)
        })
    }

    fn psm2_error_defer / psm_error_defer(token: Option<&Token>) -> Code {
        token.map_or(Code::PARAM_ERR, Token::handle_by_default)
    }

    fn psm2_error_get_string / psm_error_get_string(code: Code) -> *const c_char {
        let known = Code::ALL.iter().find(|(other, ..)| *other == code);
        known.map_or(c"Unknown error code", |&(.., text)| text).as_ptr()
    }

    fn psm2_uuid_generate / psm_uuid_generate(uuid: Option<&mut Uuid>) {
        call(EpHandle::NULL, || {
            let uuid = required(uuid, "the UUID")?;
            rustix::io::retry_on_intr(|| getrandom(&mut uuid[..], GetRandomFlags::empty()))
                .map_err(|error| Fault::new(Code::EP_NO_RESOURCES, error).explained(true))?;
            // Version 4, variant 1.
            (uuid[6], uuid[8]) = (uuid[6] & 0x0f | 0x40, uuid[8] & 0x3f | 0x80);
            Ok(Code::OK)
        });
    }

    /// The names appear in error messages.
    fn psm2_map_nid_hostname / psm_map_nid_hostname(
        count: c_int, nodes: *const u64, names: *const *const c_char,
    ) -> Code {
        call(EpHandle::NULL, || {
            let mut library = library::state();
            library.interface()?;
            // SAFETY: each array has `count` elements, which are only read, and only during the
            // call.
            let (nodes, names) = unsafe { (memory::slice(nodes, count), memory::slice(names, count)) };
            for (&node, &name) in required(nodes, "nids")?.iter().zip(required(names, "hostnames")?) {
                // SAFETY: each of the names is null or a C string.
                let name = required(unsafe { memory::string(name) }, "a hostname")?;
                library.hostnames.insert(node, name);
            }
            Ok(Code::OK)
        })
    }
}
