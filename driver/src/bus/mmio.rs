//! A real device's registers.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::MmapOptions;
use tagwire_os::barrier::{after_earlier_writes, before_later_reads};
use tagwire_os::{Attempt, Mapping, OsError, PrivateFd};

use super::{Register, pages};

/// One BAR. The default has no registers.
#[derive(Default)]
pub(super) struct Bar {
    len: usize,
    /// Each mapped area, and its offset in the BAR.
    areas: Vec<(usize, Mapping)>,
    /// The file and position through which the kernel reaches what may not be mapped.
    unmapped: Option<(Arc<PrivateFd>, u64)>,
}

impl Bar {
    /// A BAR of `len` bytes from `start` in `file`, of which only `mappable` may be mapped.
    /// The file must be a device's, whose size nobody can change.
    pub fn map(
        file: Arc<PrivateFd>,
        start: u64,
        len: usize,
        mappable: impl IntoIterator<Item = Range<usize>>,
    ) -> Result<Self, OsError> {
        let mut areas = Vec::new();
        for area in mappable.into_iter().filter(|area| !area.is_empty() && area.end <= len) {
            let mut options = MmapOptions::new();
            options.offset(start + area.start as u64).len(area.len());
            let mapping = pages::map(|| options.map_raw(file.as_fd().as_raw_fd()));
            areas.push((area.start, mapping.to("map a NIC's registers")?));
        }
        let is_whole = areas.iter().any(|(_, area)| area.region().len() == len);
        Ok(Self { len, areas, unmapped: (!is_whole).then_some((file, start)) })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// `None` if there is no such register.
    #[inline]
    pub fn read<R: Register>(&self, offset: usize) -> Option<R> {
        let Some(register) = self.mapped::<R>(offset) else {
            return self.read_unmapped(offset);
        };
        let value = register.read();
        before_later_reads();
        Some(value)
    }

    #[inline]
    pub fn write<R: Register>(&self, offset: usize, value: R) {
        after_earlier_writes();
        match self.mapped::<R>(offset) {
            Some(register) => register.write(value),
            None => self.write_unmapped(offset, value),
        }
    }

    #[inline]
    fn mapped<R: Register>(&self, offset: usize) -> Option<Mapped<'_, R>> {
        let bytes = self.areas.iter().find_map(|(start, area)| {
            area.region().get(offset.checked_sub(*start)?, size_of::<R>())
        })?;
        let register = NonNull::new(bytes.as_ptr().cast::<R>()).filter(|at| at.is_aligned())?;
        // It is aligned and inside a mapping that `self` holds, any bits are a valid `R`, and no
        // reference to these bytes is ever made.
        Some(Mapped(register, PhantomData))
    }

    fn position<R: Register>(&self, offset: usize) -> Option<(&PrivateFd, u64)> {
        let (file, start) = self.unmapped.as_ref()?;
        let exists = offset.is_multiple_of(size_of::<R>())
            && offset.checked_add(size_of::<R>())? <= self.len;
        exists.then(|| (&**file, start + offset as u64))
    }

    #[cold]
    fn read_unmapped<R: Register>(&self, offset: usize) -> Option<R> {
        let (file, position) = self.position::<R>(offset)?;
        let mut bytes = [0; 8];
        let read = rustix::io::pread(file, &mut bytes[..size_of::<R>()], position).ok()?;
        (read == size_of::<R>()).then(|| R::truncate(u64::from_le_bytes(bytes)))
    }

    #[cold]
    fn write_unmapped<R: Register>(&self, offset: usize, value: R) {
        if let Some((file, position)) = self.position::<R>(offset) {
            // A posted write has no way to fail, so a failure here is a lost write too.
            let _ =
                rustix::io::pwrite(file, &value.into().to_le_bytes()[..size_of::<R>()], position);
        }
    }
}

/// A register, reached by one load or store of its own size.
struct Mapped<'a, R>(NonNull<R>, PhantomData<&'a Bar>);

#[cfg(target_arch = "x86_64")]
impl<R: Register> Mapped<'_, R> {
    #[inline(always)]
    fn read(self) -> R {
        // SAFETY: see `Bar::mapped`.
        unsafe { self.0.read_volatile() }
    }

    #[inline(always)]
    fn write(self, value: R) {
        // SAFETY: see `Bar::mapped`.
        unsafe { self.0.write_volatile(value) }
    }
}

// For a volatile access the compiler may pick an instruction that also updates its address
// register. KVM cannot emulate those, so they would fault on a virtual machine's NIC.
#[cfg(target_arch = "aarch64")]
impl<R: Register> Mapped<'_, R> {
    #[inline(always)]
    fn read(self) -> R {
        let value: u64;
        macro_rules! load {
            ($code:literal) => {
                std::arch::asm!($code, out(reg) value, in(reg) self.0.as_ptr(), options(nostack, preserves_flags))
            };
        }
        // SAFETY: see `Bar::mapped`.
        unsafe {
            match size_of::<R>() {
                1 => load!("ldrb {:w}, [{}]"),
                2 => load!("ldrh {:w}, [{}]"),
                4 => load!("ldr {:w}, [{}]"),
                _ => load!("ldr {:x}, [{}]"),
            }
        }
        R::truncate(value)
    }

    #[inline(always)]
    fn write(self, value: R) {
        let value: u64 = value.into();
        macro_rules! store {
            ($code:literal) => {
                std::arch::asm!($code, in(reg) value, in(reg) self.0.as_ptr(), options(nostack, preserves_flags))
            };
        }
        // SAFETY: see `Bar::mapped`.
        unsafe {
            match size_of::<R>() {
                1 => store!("strb {:w}, [{}]"),
                2 => store!("strh {:w}, [{}]"),
                4 => store!("str {:w}, [{}]"),
                _ => store!("str {:x}, [{}]"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tagwire_os::SharedFile;

    use super::*;

    #[test]
    fn a_sparse_bar_is_reached_in_its_areas_and_between_them() {
        let page = rustix::param::page_size();
        let device = SharedFile::new("bar", 5 * page).unwrap();
        let file = Arc::new(PrivateFd::open(|| device.as_fd().try_clone_to_owned()).unwrap());
        let bar = Bar::map(file, page as u64, 3 * page, [0..page, 2 * page..3 * page]).unwrap();
        let memory = device.map().unwrap();

        for (offset, is_mapped) in [(8, true), (page + 8, false), (3 * page - 4, true)] {
            assert_eq!(bar.mapped::<u32>(offset).is_some(), is_mapped);
            bar.write(offset, 0x0403_0201_u32);
            assert_eq!(memory.region().slice(page + offset, 5).view().to_vec(), [1, 2, 3, 4, 0]);
            assert_eq!(bar.read::<u16>(offset + 2), Some(0x0403));
        }
        for outside in [2, page + 2, 3 * page, usize::MAX - 3] {
            assert_eq!(bar.read::<u32>(outside), None);
        }
        bar.write(3 * page, u32::MAX);
        assert_eq!(memory.region().slice(4 * page, 4).view().to_vec(), [0; 4]);
    }
}
