//! The order in which a cube's units go over a tile's slots, to fill it or to write it out.

use cubecl::prelude::*;

/// In each of some rounds a unit takes a `batch` of slots. Within a row they lie `apart` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Striping {
    pub rounds: usize,
    pub batch: usize,
    apart: usize,
    /// A row's slots.
    slots: usize,
    units: usize,
    /// Neighbouring units take neighbouring rows, and not columns.
    across: bool,
}

impl Striping {
    /// For `units` that have `items` slots each, and take `most` at once. Rows have `slots`, whose odd part divides
    /// `items`.
    pub fn new(units: usize, items: usize, most: usize, slots: usize, across: bool) -> Self {
        let (odd, power) = (slots >> slots.trailing_zeros(), 1 << slots.trailing_zeros());
        let batch = (1..=most).rfind(|count| items % count == 0 && count % odd == 0).unwrap_or(1);
        let apart = if across {
            slots.div_ceil(items)
        } else if odd > 1 && power >= 16 {
            // Then a unit's columns are the same in every row, and it finds them without dividing.
            power.min(units)
        } else {
            units
        };
        Self { rounds: items / batch, batch, apart, slots, units, across }
    }

    /// How far a unit's slot `i` lies after its first.
    pub fn ahead(&self, i: usize) -> usize {
        if self.across {
            let steps = self.slots / self.apart;
            i / steps * self.units * steps + i % steps * self.apart
        } else {
            i * self.apart
        }
    }

    /// Whether every unit's slot `i` lies in the second half of its row.
    pub fn is_late(&self, i: usize) -> bool {
        self.adds() && 2 * (self.ahead(i) % self.slots) >= self.slots
    }

    /// Whether a batch's first column, plus the distance to another of its slots within a row, never passes the row's
    /// end.
    fn adds(&self) -> bool {
        let steps = self.slots / self.apart;
        self.across
            || self.slots.is_power_of_two()
            || (self.slots % self.apart == 0 && (steps % 2 == 1 || steps % self.batch == 0))
    }
}

/// The first slot of this unit's batch in a round.
#[cube]
pub fn first_slot(round: usize, #[comptime] striping: Striping) -> usize {
    let unit = UNIT_POS as usize;
    let (apart, rows) = (striping.apart, comptime!(striping.units / striping.apart));
    if striping.across {
        let (done, steps) = (round * striping.batch, comptime!(striping.slots / apart));
        (unit % rows + done / steps * rows) * striping.slots + unit / rows + done % steps * apart
    } else if rows == 1 {
        unit + round * comptime!(striping.batch * apart)
    } else {
        (round * rows + unit / apart) * comptime!(striping.batch * apart) + unit % apart
    }
}

/// The row and column within its tile of slot `i` of the batch from `first`.
#[cube]
pub fn split(first: usize, #[comptime] i: usize, #[comptime] striping: Striping) -> (usize, usize) {
    let (slots, ahead) = (striping.slots, comptime!(striping.ahead(i)));
    if comptime!(striping.adds()) {
        (first / slots + ahead / slots, first % slots + ahead % slots)
    } else {
        ((first + ahead) / slots, (first + ahead) % slots)
    }
}
