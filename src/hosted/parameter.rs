//! Host numbers that each replay gives anew.
//!
//! CubeCL does not tell where among a kernel's arguments a number ends up. So a parameter's words are *marks*, which
//! say what belongs there, and a call that has any is recorded again with all their bits flipped: the words that differ
//! are the marks.

use std::cell::Cell;

use super::OP;
use crate::{DType, Error, Expr, Result, Scalar};
use crate::{error::expect_option, expr::Number};

thread_local! {
    /// While this thread records: whether marks are flipped, and whether any has been asked for.
    static MARKING: Cell<Option<(bool, bool)>> = const { Cell::new(None) };
}

/// Within a hosted call's function: the host number that [`Call::numbers`](super::Call::numbers) gives at this `index`.
///
/// A new value needs no new recording, as a new option does.
pub fn number(index: u16) -> Expr {
    Expr::number(Number::Parameter(Parameter { index }))
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Parameter {
    index: u16,
}

impl Parameter {
    /// What stands for the two words of its [bits](Number::bits).
    pub fn marks(self, dtype: DType, rounded: bool) -> Result<u64> {
        let lacks = "`hosted::number` has a value only within the function of a hosted call";
        let (flipped, _) = MARKING.get().ok_or(Error::Expression { op: OP, lacks })?;
        MARKING.set(Some((flipped, true)));
        let [low, high] = self.index.to_le_bytes();
        let mark = |word: u8| u64::from(u32::from_le_bytes([low, high, dtype as u8, word | u8::from(rounded) << 1]));
        Ok((mark(0) | mark(1) << 32) ^ if flipped { u64::MAX } else { 0 })
    }
}

/// The word that a mark stands for.
pub(super) fn resolve(mark: u32, numbers: &[Scalar]) -> Result<u32> {
    let [low, high, dtype, flags] = mark.to_le_bytes();
    let (index, given) = (u16::from_le_bytes([low, high]), numbers.len());
    let missing = format_args!("{given} values with none for `number({index})`");
    expect_option(OP, "numbers", missing, usize::from(index) < given, "one for each: pass them with `Call::numbers`")?;
    let dtype = DType::ALL.into_iter().find(|&known| known as u8 == dtype).expect("a mark has a type");
    let value = numbers[usize::from(index)];
    // It may be a divisor, and whoever writes 255.0 there expects a fraction.
    let (name, expected) =
        (format_args!("{value} for `number({index})`"), "an integer beside integers: or `cast` those to a float");
    expect_option(OP, "numbers", name, dtype.is_float() || matches!(value, Scalar::Int(_)), expected)?;
    Ok((Number::Given(value).bits(OP, dtype, flags & 2 != 0)? >> (32 * (flags & 1))) as u32)
}

/// Runs a recording, and says whether it made any marks.
pub(super) fn marking<T>(flipped: bool, record: impl FnOnce() -> T) -> (T, bool) {
    struct Restore(Option<(bool, bool)>);
    impl Drop for Restore {
        fn drop(&mut self) {
            MARKING.set(self.0);
        }
    }
    let _outer = Restore(MARKING.replace(Some((flipped, false))));
    (record(), MARKING.get().is_some_and(|(_, any)| any))
}
