//! What loom sees of shared files. All of a model's threads are coroutines of one real thread.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::Ordering;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicUsize;

const LINE: usize = 64;
/// The most atomics that one race may touch.
const WORDS: usize = 256;

/// A file's inode and an offset in it, which are the same through each mapping.
type Place = (u64, usize);

static MAPPINGS: Mutex<Vec<(Range<usize>, u64)>> = Mutex::new(Vec::new());

/// Keeps a mapping known.
pub struct Known(usize);

impl Known {
    pub fn new(start: *const u8, len: usize, file: BorrowedFd<'_>) -> Self {
        let inode = rustix::fs::fstat(file).expect("the file is open").st_ino;
        MAPPINGS.lock().unwrap().push((start.addr()..start.addr() + len, inode));
        Self(start.addr())
    }
}

impl Drop for Known {
    fn drop(&mut self) {
        MAPPINGS.lock().unwrap().retain(|(range, _)| range.start != self.0);
    }
}

fn place(address: usize) -> Option<Place> {
    let mappings = MAPPINGS.lock().unwrap();
    let (range, inode) = mappings.iter().find(|(range, _)| range.contains(&address))?;
    Some((*inode, address - range.start))
}

/// An atomic. Loom takes making one for a write, so they are made before the race, when their
/// first values are unknown. Each holds an index into its values instead.
pub struct Word {
    current: AtomicUsize,
    values: RefCell<Vec<u64>>,
}

impl Word {
    pub fn load(&self, order: Ordering) -> u64 {
        let index = self.current.load(order);
        self.values.borrow()[index]
    }

    pub fn store(&self, value: u64, order: Ordering) {
        self.current.store(self.add(value), order);
    }

    /// Changes it in one step, and gives the old value.
    pub fn update(&self, order: Ordering, change: impl FnOnce(u64) -> u64) -> u64 {
        let new = self.add(0);
        // Loom changes threads only ahead of an operation, so nobody sees the zero.
        let old = self.current.swap(new, order);
        let mut values = self.values.borrow_mut();
        values[new] = change(values[old]);
        values[old]
    }

    fn add(&self, value: u64) -> usize {
        let mut values = self.values.borrow_mut();
        values.push(value);
        values.len() - 1
    }
}

#[derive(Default)]
struct Shadow {
    spare: Vec<AtomicUsize>,
    words: HashMap<Place, Rc<Word>>,
    lines: HashMap<Place, UnsafeCell<()>>,
}

thread_local! {
    static SHADOW: RefCell<Option<Shadow>> = const { RefCell::new(None) };
    pub static LIGHT_BARRIERS: Cell<bool> = const { Cell::new(true) };
}

/// Dropping it ends the race.
pub struct Racing;

pub fn start() -> Racing {
    let spare = (0..WORDS).map(|_| AtomicUsize::new(0)).collect();
    SHADOW.set(Some(Shadow { spare, ..Shadow::default() }));
    Racing
}

impl Drop for Racing {
    fn drop(&mut self) {
        SHADOW.take();
        LIGHT_BARRIERS.set(true);
    }
}

pub fn is_racing() -> bool {
    !std::thread::panicking() && SHADOW.try_with(|it| it.borrow().is_some()) == Ok(true)
}

fn with<T>(address: usize, visit: impl FnOnce(&mut Shadow, Place) -> T) -> Option<T> {
    let place = is_racing().then(|| place(address))??;
    SHADOW.with_borrow_mut(|shadow| Some(visit(shadow.as_mut()?, place)))
}

/// The shadow of the atomic at `address`, which holds `value` if this is the race's first look.
pub fn word(address: usize, value: u64) -> Option<Rc<Word>> {
    with(address, |Shadow { spare, words, .. }, place| {
        Rc::clone(words.entry(place).or_insert_with(|| {
            let current = spare.pop().expect("a race touches few atomics");
            Rc::new(Word { current, values: vec![value].into() })
        }))
    })
}

/// Has loom check that nothing races with a copy.
pub fn copy(from: *const u8, to: *mut u8, len: usize) {
    for (start, is_write) in [(from.addr(), false), (to.addr(), true)] {
        with(start, |shadow, (file, offset)| {
            for line in (offset / LINE..(offset + len).div_ceil(LINE)).filter(|_| len > 0) {
                let line = shadow.lines.entry((file, line)).or_default();
                if is_write { line.with_mut(|_| ()) } else { line.with(|_| ()) }
            }
        });
    }
}
