//! Address vectors. A map is a table too: its values are indices, which the program may not assume.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;

use tagwire_compat::memory::string;

use crate::abi::*;
use crate::domain::Domain;
use crate::errno::{self, BAD_FLAGS, Errno, INVALID, Result, UNSUPPORTED};
use crate::name::{Format, Name};
use crate::object::{Object, Opened, class};
use crate::raw;
use crate::table::Table;

pub struct AddressVector {
    pub table: Arc<Table>,
    pub domain: Arc<Domain>,
}

type This = Object<AddressVector>;

class!(AddressVector, fid_av, FI_CLASS_AV);

static OPS: fi_ops_av = fi_ops_av {
    insert: insert as Call,
    insertsvc: insertsvc as Call,
    remove: remove as Call,
    lookup: lookup as Call,
    straddr: straddr as Call,
    ..fi_ops_av::UNSUPPORTED
};

pub extern "C" fn open(
    domain: &Object<Domain>,
    attr: Option<&mut fi_av_attr>,
    out: Opened<'_, AddressVector>,
    context: *mut c_void,
) -> c_int {
    domain.status(|| {
        let attr = attr.ok_or(INVALID)?;
        INVALID.unless((0..=FI_AV_TABLE).contains(&attr.r#type))?;
        // Neither shared between processes nor asynchronous.
        UNSUPPORTED.unless(attr.name.is_null() && attr.flags & !FI_SYMMETRIC == 0)?;
        if attr.r#type == 0 {
            attr.r#type = if domain.av_type == 0 { FI_AV_TABLE } else { domain.av_type };
        }
        let context_bits = u32::try_from(attr.rx_ctx_bits).ok().filter(|&bits| bits <= 32);
        let table = Table::with_contexts(context_bits.ok_or(INVALID)?);
        let vector = AddressVector { table: Arc::new(table), domain: Arc::clone(&domain.state) };
        domain.add_table(&vector.table);
        Object::open(out, context, vector, |fid| fid_av { fid, ops: &OPS })
    })
}

impl AddressVector {
    /// # Safety
    /// `indices` is null or has room for each name; so has `errors` with `FI_SYNC_ERR`.
    unsafe fn insert(
        &self,
        names: impl ExactSizeIterator<Item = Result<Name>>,
        indices: *mut u64,
        flags: u64,
        errors: *mut c_int,
    ) -> Result<usize> {
        BAD_FLAGS.unless(flags & !(FI_MORE | FI_SYNC_ERR) == 0)?;
        let wanted = |is_wanted| if is_wanted { names.len() } else { 0 };
        // SAFETY: the caller promises this.
        let (indices, errors) = unsafe {
            (
                raw::room(indices, wanted(!indices.is_null()))?,
                raw::room(errors, wanted(flags & FI_SYNC_ERR != 0))?,
            )
        };
        let mut inserted = 0;
        for (place, name) in names.enumerate() {
            let name = name.and_then(|name| {
                let is_whole = name.address.incarnation() != 0 || name.address.port() != 0;
                Errno(libc::EADDRNOTAVAIL).unless(is_whole).map(|()| name)
            });
            let index = name.map(|name| self.table.insert(name).into());
            indices.get_mut(place).map(|out| out.write(index.unwrap_or(FI_ADDR_NOTAVAIL)));
            errors.get_mut(place).map(|out| out.write(index.err().map_or(0, |Errno(code)| code)));
            inserted += usize::from(index.is_ok());
        }
        Ok(inserted)
    }
}

unsafe extern "C" fn insert(
    vector: &This,
    names: *const u8,
    count: usize,
    indices: *mut u64,
    flags: u64,
    errors: *mut c_int,
) -> c_int {
    // SAFETY: the program passes arrays of `count`.
    vector.count(|| unsafe {
        let format = vector.domain.format;
        // An array of the other family has another length, so it must not be read.
        if count > 0 && Format::at(names).is_ok_and(|given| given != format) {
            return Err(
                INVALID.aloud("one of an address and its domain is IPv4, and the other IPv6")
            );
        }
        let bytes = raw::array(names, count.checked_mul(format.size()).ok_or(INVALID)?)?;
        let names = bytes.chunks_exact(format.size()).map(Name::from_raw);
        vector.insert(names, indices, flags, errors)
    }) as c_int
}

unsafe extern "C" fn insertsvc(
    vector: &This,
    node: *const c_char,
    service: *const c_char,
    index: *mut u64,
    flags: u64,
    error: *mut c_int,
) -> c_int {
    // SAFETY: the program passes strings, and room for one result.
    vector.count(|| unsafe {
        let name = Name::resolve(
            string(node).as_deref(),
            string(service).as_deref(),
            false,
            vector.domain.format,
        );
        vector.insert([name].into_iter(), index, flags, error)
    }) as c_int
}

unsafe extern "C" fn remove(vector: &This, indices: *const u64, count: usize, flags: u64) -> c_int {
    vector.status(|| {
        BAD_FLAGS.unless(flags == 0)?;
        // SAFETY: the program passes `count` addresses.
        let indices = unsafe { raw::array(indices, count) }?;
        let removed = indices.iter().filter(|&&index| vector.table.remove(index)).count();
        INVALID.unless(removed == count)
    })
}

unsafe extern "C" fn lookup(
    vector: &This,
    index: u64,
    buffer: *mut u8,
    len: Option<&mut usize>,
) -> c_int {
    errno::status(|| {
        let (name, len) = (
            vector.table.get(index).ok_or(INVALID)?.1.to_raw(vector.domain.format),
            len.ok_or(INVALID)?,
        );
        // SAFETY: the program passes a buffer with its length.
        raw::fill(unsafe { raw::room(buffer, *len) }?, &name);
        *len = name.len();
        Ok(())
    })
}

unsafe extern "C" fn straddr(
    _: &This,
    name: *const u8,
    buffer: *mut u8,
    len: Option<&mut usize>,
) -> *const u8 {
    let status = errno::status(|| {
        // SAFETY: the program passes an address that is as long as its family says.
        let name = unsafe { Name::read(name) }?;
        let (text, len) = (name.to_text(), len.ok_or(INVALID)?);
        // SAFETY: as in `lookup`.
        raw::fill_text(unsafe { raw::room(buffer, *len) }.unwrap_or_default(), &text);
        *len = text.len() + 1;
        Ok(())
    });
    if status == 0 { buffer } else { std::ptr::null() }
}
