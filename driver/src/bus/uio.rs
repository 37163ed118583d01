//! `uio_pci_generic`: registers through sysfs, and physical addresses in place of an IOMMU.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{self, FallocateFlags, FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use tagwire_os::{Attempt, Mapping, PrivateFd, fork};

use super::hardware::Backend;
use super::mmio::Bar;
use super::pages::{self, Chunk};
use crate::Error;
use crate::host::{Access, Function, Obstacle};

/// The high byte of the command register, and its bit that silences the interrupt pin.
const COMMAND_HIGH: u64 = 5;
const INTX_DISABLE: u8 = 1 << 2;

pub(super) struct Uio {
    // The kernel turns bus mastering off when this closes, also when the process is killed. It
    // drops before the lock, or it could stop the next owner's DMA.
    _node: PrivateFd,
    config: PrivateFd,
    function: Function,
    has_pinned: bool,
}

/// Removes a file of huge pages when it is dropped, which a killed process never does.
struct PageFile {
    path: PathBuf,
    epoch: usize,
}

impl PageFile {
    fn create(function: &Function) -> Result<(Self, PrivateFd), Error> {
        let host = function.host();
        pages::mount_huge(&host.huge_page_folder(), || host.lock())
            .to("mount hugetlbfs at /dev/hugepages")?;
        let path = function.page_file(tagwire_os::random()?);
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = PrivateFd::open(|| fs::open(&path, flags, Mode::RUSR | Mode::WUSR))
            .to("create a file in /dev/hugepages")?;
        Ok((Self { path, epoch: fork::epoch() }, file))
    }
}

impl Drop for PageFile {
    fn drop(&mut self) {
        if self.epoch == fork::epoch() {
            // The NIC's next owner may have removed it already.
            let _ = fs::unlink(&self.path);
        }
    }
}

impl Uio {
    pub fn open(function: Function) -> Result<Self, Error> {
        // UIO lets anyone open a device twice. The lock cannot be on the node itself, as a loser
        // that closed the node would stop the winner's DMA.
        let config = function.open(&function.path("config"))?;
        match fs::flock(&config, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => return Err(function.blocked(function.in_use(Access::Uio))),
            locked => locked.to("lock a NIC")?,
        }
        // Other programs know nothing of the lock.
        function.require(function.other_user(Access::Uio))?;
        let node = function.node(Access::Uio).ok_or(Errno::NOENT).to("find a NIC's UIO node")?;
        let node = function.open(&node)?;

        let mut command = [0];
        let silenced = rustix::io::pread(&config, &mut command, COMMAND_HIGH)
            .and_then(|_| rustix::io::pwrite(&config, &[command[0] | INTX_DISABLE], COMMAND_HIGH));
        // A container may not have the file that tells of it.
        function.require((silenced == Err(Errno::PERM)).then_some(Obstacle::Lockdown))?;
        silenced.to("silence a NIC's interrupt pin")?;
        Ok(Self { _node: node, config, function, has_pinned: false })
    }

    /// Where each huge page of `memory` lies in RAM.
    fn physical_addresses(&self, memory: &Mapping, size: usize) -> Result<Vec<u64>, Error> {
        const FRAME_NUMBER: u64 = (1 << 55) - 1;
        const PRESENT: u64 = 1 << 63;
        let small = rustix::param::page_size();
        let pagemap = File::open("/proc/self/pagemap").to("open the page map")?;
        let start = memory.region().as_ptr().addr();
        let look_up = |page: usize| {
            let mut entry = [0; 8];
            pagemap.read_exact_at(&mut entry, (page / small * 8) as u64).to("read the page map")?;
            let entry = u64::from_ne_bytes(entry);
            // The kernel shows zero to a reader without the privilege.
            if entry & PRESENT == 0 || entry & FRAME_NUMBER == 0 {
                return Err(self.function.blocked(Obstacle::NoPhysicalAddresses));
            }
            Ok((entry & FRAME_NUMBER) * small as u64)
        };
        (start..start + memory.region().len()).step_by(size).map(look_up).collect()
    }
}

impl Backend for Uio {
    fn config(&self) -> (BorrowedFd<'_>, u64) {
        (self.config.as_fd(), 0)
    }

    fn map_bar(&self, bar: u8) -> Result<Bar, Error> {
        let path = self.function.path(&format!("resource{bar}"));
        let Some(range) = self.function.memory_bar(bar) else { return Ok(Bar::default()) };
        let len = (range.end - range.start) as usize;
        // The file maps whole pages, and a small BAR may start in the middle of one.
        let start = range.start % rustix::param::page_size() as u64;
        let file = Arc::new(self.function.open(&path)?);
        Ok(Bar::map(file, start, len, std::iter::once(0..len))?)
    }

    /// The device needs pages that are neighbours in RAM, and the kernel hands them out in no
    /// order. So this takes pages until enough are neighbours, and gives the others back.
    fn pin(&mut self, len: usize, outstanding: usize) -> Result<Chunk, Error> {
        if !std::mem::replace(&mut self.has_pinned, true) {
            self.function.free_held_pages();
        }
        let host = self.function.host();
        // Counted now, before the search has emptied the pool.
        let shortage = host.huge_page_shortage(outstanding);
        let shortage = || self.function.blocked(shortage.clone());
        host.huge_pages().ok_or_else(shortage)?;
        let (name, file) = PageFile::create(&self.function)?;
        let size = fs::fstatfs(&file).to("find the size of a huge page")?.f_bsize as usize;
        let allocate = |mode, page: usize| {
            let offset = (page * size) as u64;
            let call = || fs::fallocate(&file, mode, offset, size as u64);
            tagwire_os::growing_file(|| rustix::io::retry_on_intr(call))
        };
        let gather = |pages: &[usize]| {
            let mapped = pages::gather(file.as_fd(), pages, size).to("lock huge pages");
            mapped.map_err(|error| self.function.explain_pinning(error, len, outstanding))
        };

        let mut addresses = Vec::new();
        let run = loop {
            let page = addresses.len();
            match allocate(FallocateFlags::empty(), page).to("take huge pages") {
                Err(error) if error.kind() == std::io::ErrorKind::FileTooLarge => {
                    return Err(error.into());
                }
                taken => taken.map_err(|_| shortage())?,
            }
            addresses.extend(self.physical_addresses(&gather(&[page])?, size)?);
            if let Some(run) = neighbours(&addresses, len.div_ceil(size), size as u64) {
                break run;
            }
        };
        for spare in (0..addresses.len()).filter(|page| !run.contains(page)) {
            allocate(FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, spare)
                .to("free a huge page")?;
        }
        let memory = gather(&run)?;
        Ok(Chunk {
            _device_side: Box::new(name),
            memory: Arc::new(memory),
            iova: addresses[run[0]],
        })
    }

    fn interrupt(&mut self, _vector: u16) -> Result<BorrowedFd<'_>, Error> {
        Err(Error::Unsupported("MSI-X interrupts through UIO"))
    }

    fn reset(&mut self) -> Result<bool, Error> {
        Ok(self.function.reset())
    }
}

/// The indices of `count` pages whose addresses follow one another, in that order.
fn neighbours(addresses: &[u64], count: usize, size: u64) -> Option<Vec<usize>> {
    let mut pages: Vec<usize> = (0..addresses.len()).collect();
    pages.sort_by_key(|&page| addresses[page]);
    let span = (count as u64 - 1) * size;
    let run =
        pages.windows(count).find(|run| addresses[run[count - 1]] - addresses[run[0]] == span);
    run.map(<[usize]>::to_vec)
}

#[cfg(test)]
mod tests {
    use super::neighbours;

    #[test]
    fn finds_neighbours_among_pages_in_any_order() {
        let addresses = [70, 40, 10, 30, 90, 50];
        assert_eq!(neighbours(&addresses, 3, 10), Some(vec![3, 1, 5]));
        assert_eq!(neighbours(&addresses, 4, 10), None);
        assert_eq!(neighbours(&addresses[..1], 1, 10), Some(vec![0]));
        assert_eq!(neighbours(&addresses[..1], 2, 10), None);
    }
}
