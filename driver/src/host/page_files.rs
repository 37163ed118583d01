//! The files that hold a NIC's huge pages under UIO.
//!
//! They have names, so that a killed process's pages stay allocated while its NIC may still
//! write to them. Whoever resets the NIC next removes them.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::{Function, Host, entries};

impl Host {
    /// Where systemd mounts hugetlbfs.
    pub(crate) fn huge_page_folder(&self) -> PathBuf {
        self.path("dev/hugepages")
    }
}

impl Function {
    pub(crate) fn page_file(&self, number: u64) -> PathBuf {
        self.host().huge_page_folder().join(format!("{}{number:016x}", self.page_file_prefix()))
    }

    fn page_file_prefix(&self) -> String {
        format!("tagwire-{}-", self.address())
    }

    fn page_files(&self) -> impl Iterator<Item = PathBuf> {
        let (folder, prefix) = (self.host().huge_page_folder(), self.page_file_prefix());
        let names = entries(&folder).into_iter().filter(move |name| name.starts_with(&prefix));
        names.map(move |name| folder.join(name))
    }

    /// The bytes that the NIC's present or last owner took.
    pub(super) fn held_pages(&self) -> usize {
        let sizes = self.page_files().filter_map(|file| file.symlink_metadata().ok());
        sizes.map(|file| 512 * file.blocks() as usize).sum()
    }

    /// Frees them. The NIC must have been reset since that owner ended.
    pub(crate) fn free_held_pages(&self) {
        for file in self.page_files() {
            if let Err(error) = std::fs::remove_file(&file) {
                log!(WARN, "cannot free a NIC's huge pages in {}: {error}", file.display());
            }
        }
    }
}
