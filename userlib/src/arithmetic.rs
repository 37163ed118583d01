//! What an atomic does to each element.

use std::cmp::Ordering;

use tagwire_os::{Region, View};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Error;

/// The most bytes of a region that one atomic may act on.
pub const MAX_ATOMIC: usize = 4096;

/// How an element and an operand make the new element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AtomicOp {
    /// Leaves it as it is, and has no operands.
    Read,
    /// The operand.
    Swap,
    /// Their sum. Integers wrap.
    Add,
    /// Their product. Integers wrap.
    Multiply,
    /// The lesser. A number is preferred to a NaN.
    Min,
    /// The greater. A number is preferred to a NaN.
    Max,
    /// The bits that both have. This and the next five are for integers.
    And,
    /// The bits that either has.
    Or,
    /// The bits that just one has.
    Xor,
    /// One if neither is zero, and otherwise zero.
    LogicalAnd,
    /// One if either is not zero.
    LogicalOr,
    /// One if just one is not zero.
    LogicalXor,
    /// The operand, if the element has the very bits that are expected. The expected values follow
    /// all the new ones.
    CompareSwap,
    /// The operand's bits where a mask has ones. The masks follow all the new values. For integers.
    MaskedSwap,
    /// The operand, if the value to compare differs from the element. This and the next four compare
    /// numbers, and those values follow all the new ones.
    SwapIfNotEqual,
    /// The operand, if the value to compare is less than the element.
    SwapIfLess,
    /// The operand, if the value to compare is at most the element.
    SwapIfLessOrEqual,
    /// The operand, if the value to compare is greater than the element.
    SwapIfGreater,
    /// The operand, if the value to compare is at least the element.
    SwapIfGreaterOrEqual,
}

impl AtomicOp {
    const ALL: [Self; 19] = {
        use AtomicOp::*;
        [
            Read,
            Swap,
            Add,
            Multiply,
            Min,
            Max,
            And,
            Or,
            Xor,
            LogicalAnd,
            LogicalOr,
            LogicalXor,
            CompareSwap,
            MaskedSwap,
            SwapIfNotEqual,
            SwapIfLess,
            SwapIfLessOrEqual,
            SwapIfGreater,
            SwapIfGreaterOrEqual,
        ]
    };

    /// The operands for each element.
    #[inline]
    pub(crate) fn operands(self) -> usize {
        match self {
            Self::Read => 0,
            _ if self as u8 >= Self::CompareSwap as u8 => 2,
            _ => 1,
        }
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A number that atomics act on.
pub trait Number: Copy + Default + FromBytes + IntoBytes + Immutable + sealed::Sealed {
    /// Its name in an [`Atomic`].
    const DATATYPE: Datatype;
}

macro_rules! datatypes {
    ($($name:ident($number:ident, $bits:ident, $add:path, $multiply:path)),*) => {
        /// The type of an atomic's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Datatype {
            $(#[doc = concat!("[`", stringify!($number), "`]")] $name),*
        }

        $(
            impl sealed::Sealed for $number {}
            impl Number for $number {
                const DATATYPE: Datatype = Datatype::$name;
            }
        )*

        impl Datatype {
            const ALL: &[Self] = &[$(Self::$name),*];

            /// The bytes of an element, and its alignment.
            #[inline]
            pub fn size(self) -> usize {
                match self {
                    $(Self::$name => size_of::<$number>()),*
                }
            }

            /// The operations that depend on the type, from bits to bits.
            #[inline]
            fn calculate(self, op: AtomicOp, a: u64, b: u64) -> u64 {
                match self {
                    $(Self::$name => {
                        let [a, b] =
                            [a, b].map(|bits| $number::from_ne_bytes((bits as $bits).to_ne_bytes()));
                        let result = match op {
                            AtomicOp::Add => $add(a, b),
                            AtomicOp::Multiply => $multiply(a, b),
                            AtomicOp::Min => a.min(b),
                            _ => a.max(b),
                        };
                        $bits::from_ne_bytes(result.to_ne_bytes()).into()
                    })*
                }
            }

            fn compare(self, a: u64, b: u64) -> Option<Ordering> {
                match self {
                    $(Self::$name => {
                        let [a, b] =
                            [a, b].map(|bits| $number::from_ne_bytes((bits as $bits).to_ne_bytes()));
                        a.partial_cmp(&b)
                    })*
                }
            }
        }
    };
}

datatypes!(
    I8(i8, u8, i8::wrapping_add, i8::wrapping_mul),
    U8(u8, u8, u8::wrapping_add, u8::wrapping_mul),
    I16(i16, u16, i16::wrapping_add, i16::wrapping_mul),
    U16(u16, u16, u16::wrapping_add, u16::wrapping_mul),
    I32(i32, u32, i32::wrapping_add, i32::wrapping_mul),
    U32(u32, u32, u32::wrapping_add, u32::wrapping_mul),
    I64(i64, u64, i64::wrapping_add, i64::wrapping_mul),
    U64(u64, u64, u64::wrapping_add, u64::wrapping_mul),
    F32(f32, u32, std::ops::Add::add, std::ops::Mul::mul),
    F64(f64, u64, std::ops::Add::add, std::ops::Mul::mul)
);

impl Datatype {
    /// Whether a length or an address is a multiple of the size. A division would take longer than
    /// the atomic.
    #[inline]
    pub(crate) fn divides(self, bytes: usize) -> bool {
        bytes & (self.size() - 1) == 0
    }
}

/// An operation on elements of one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    pub(crate) op: AtomicOp,
    pub(crate) datatype: Datatype,
}

impl Atomic {
    /// `op` on elements of `datatype`.
    #[inline]
    pub fn new(op: AtomicOp, datatype: Datatype) -> Self {
        Self { op, datatype }
    }

    /// Whether the operation is defined for the type.
    #[inline]
    pub fn is_supported(self) -> bool {
        use AtomicOp::*;
        !matches!(self.datatype, Datatype::F32 | Datatype::F64)
            || !matches!(self.op, And | Or | Xor | LogicalAnd | LogicalOr | LogicalXor | MaskedSwap)
    }

    /// The new element, unless it stays as it is.
    #[inline]
    fn combine(self, old: u64, operand: u64, second: u64) -> Option<u64> {
        use AtomicOp::*;
        let swap_if = |holds: fn(Ordering) -> bool| {
            self.datatype.compare(second, old).is_some_and(holds).then_some(operand)
        };
        Some(match self.op {
            Read => return None,
            CompareSwap if old != second => return None,
            Swap | CompareSwap => operand,
            Add | Multiply | Min | Max => self.datatype.calculate(self.op, old, operand),
            And => old & operand,
            Or => old | operand,
            Xor => old ^ operand,
            LogicalAnd => (old != 0 && operand != 0).into(),
            LogicalOr => (old != 0 || operand != 0).into(),
            LogicalXor => ((old != 0) != (operand != 0)).into(),
            MaskedSwap => old & !second | operand & second,
            // A NaN differs from everything.
            SwapIfNotEqual => swap_if(Ordering::is_eq).is_none().then_some(operand)?,
            SwapIfLess => swap_if(Ordering::is_lt)?,
            SwapIfLessOrEqual => swap_if(Ordering::is_le)?,
            SwapIfGreater => swap_if(Ordering::is_gt)?,
            SwapIfGreaterOrEqual => swap_if(Ordering::is_ge)?,
        })
    }
}

/// An atomic on so many bytes, as a packet describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Vector {
    pub atomic: Atomic,
    pub len: usize,
    pub fetches: bool,
}

impl Vector {
    /// From the bytes of the operands, and of the results if there are any.
    #[inline]
    pub fn new(atomic: Atomic, operands: usize, results: Option<usize>) -> Result<Self, Error> {
        let len = match atomic.op.operands() {
            0 => results.unwrap_or(0),
            1 => operands,
            _ => operands / 2,
        };
        Error::check("an atomic's length", len, MAX_ATOMIC)?;
        let vector = Self { atomic, len, fetches: results.is_some() };
        Err(Error::Invalid(match () {
            _ if !atomic.is_supported() => "that atomic is only for integers",
            _ if atomic.op == AtomicOp::Read && (operands > 0 || results.is_none()) => {
                "an atomic read has results, and no operands"
            }
            _ if !atomic.datatype.divides(len) || operands != vector.operands() => {
                "an atomic's operands are not a whole number of elements, or of pairs of them"
            }
            _ if results.is_some_and(|results| results != len) => {
                "an atomic needs room for just one result for each element"
            }
            _ => return Ok(vector),
        }))
    }

    /// The bytes of the operands.
    #[inline]
    pub fn operands(self) -> usize {
        self.len * self.atomic.op.operands()
    }

    #[inline]
    pub fn writes(self) -> bool {
        self.atomic.op != AtomicOp::Read
    }

    #[inline]
    pub fn to_word(self) -> u64 {
        let Atomic { op, datatype } = self.atomic;
        op as u64 | (datatype as u64) << 8 | u64::from(self.fetches) << 16 | (self.len as u64) << 32
    }

    #[inline(always)]
    pub fn from_word(word: u64) -> Option<Self> {
        let op = *AtomicOp::ALL.get(usize::from(word as u8))?;
        let datatype = *Datatype::ALL.get(usize::from((word >> 8) as u8))?;
        let (len, fetches) = ((word >> 32) as usize, word >> 16 & 1 != 0);
        Self::new(Atomic { op, datatype }, len * op.operands(), fetches.then_some(len)).ok()
    }

    /// Appends each of `elements` to `results`. They must be aligned.
    pub fn read(self, elements: View<'_>, results: &mut Vec<u8>) {
        let size = self.atomic.datatype.size();
        for element in (0..self.len).step_by(size).filter_map(|at| elements.get(at, size)) {
            results.extend_from_slice(&element.load().to_le_bytes()[..size]);
        }
    }

    /// Changes each of `elements`, which must be aligned. If it fetches, appends what each was.
    #[inline]
    pub fn apply(self, elements: Region<'_>, operands: View<'_>, results: &mut Vec<u8>) {
        let size = self.atomic.datatype.size();
        match size {
            1 => self.apply_to::<1>(elements, operands, results),
            2 => self.apply_to::<2>(elements, operands, results),
            4 => self.apply_to::<4>(elements, operands, results),
            _ => self.apply_to::<8>(elements, operands, results),
        }
    }

    /// With the size known, no copy is a call.
    #[inline]
    fn apply_to<const SIZE: usize>(
        self,
        elements: Region<'_>,
        operands: View<'_>,
        results: &mut Vec<u8>,
    ) {
        let operand = |at: usize| {
            let mut bytes = [0; 8];
            operands.get(at, SIZE).map(|operand| operand.copy_to(&mut bytes[..SIZE]));
            u64::from_le_bytes(bytes)
        };
        for at in (0..self.len).step_by(SIZE) {
            let (first, second) = (operand(at), operand(self.len + at));
            let old =
                elements.slice(at, SIZE).update(|old| self.atomic.combine(old, first, second));
            if self.fetches {
                results.extend_from_slice(&old.to_le_bytes()[..SIZE]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_supported_atomic_survives_the_wire_and_no_other_does() {
        for op in AtomicOp::ALL {
            for &datatype in Datatype::ALL {
                let vector = Vector { atomic: Atomic { op, datatype }, len: 24, fetches: true };
                let expected = vector.atomic.is_supported().then_some(vector);
                assert_eq!(Vector::from_word(vector.to_word()), expected);
                let too_long = Vector { len: MAX_ATOMIC + 8, ..vector };
                assert_eq!(Vector::from_word(too_long.to_word()), None);
            }
        }
        assert_eq!([19, 10 << 8].map(|word| Vector::from_word(word | 1 << 16)), [None; 2]);
    }
}
