//! Reading and writing the rows of any view.

use cubecl::prelude::*;

use super::{offsets::OffsetCalculator, reader::Reader, writer::Writer};

/// Where the elements of some rows lie.
#[derive(CubeType, CubeLaunch)]
pub struct RowLayout {
    pub rows: OffsetCalculator,
    /// Absent if it is 1.
    pub step: ComptimeOption<usize>,
}

#[cube]
impl RowLayout {
    pub fn step(&self) -> usize {
        #[comptime]
        match &self.step {
            ComptimeOption::Some(step) => *step,
            ComptimeOption::None => 1usize.runtime(),
        }
    }

    pub fn of(&self, row: usize, column: usize) -> usize {
        self.rows.locate(row) + column * self.step()
    }
}

/// Rows to read.
#[derive(CubeType, CubeLaunch)]
pub struct RowReader {
    pub reader: Reader,
    pub layout: RowLayout,
    pub last_column: usize,
}

#[cube]
impl RowReader {
    pub fn read(&self, row: usize, column: usize) -> Array<u32> {
        self.reader.read(self.layout.of(row, column))
    }

    /// As [`read`](Self::read), for a column that comes from memory.
    pub fn pick(&self, row: usize, column: u32) -> Array<u32> {
        self.read(row, min(column as usize, self.last_column))
    }

    /// An element of one word or less.
    pub fn word(&self, row: usize, column: usize) -> u32 {
        let element = self.read(row, column);
        element[0]
    }
}

/// Rows to write.
#[derive(CubeType, CubeLaunch)]
pub struct RowWriter {
    pub writer: Writer,
    pub layout: RowLayout,
}

#[cube]
impl RowWriter {
    pub fn write(&mut self, row: usize, column: usize, element: &Array<u32>) {
        self.writer.write(self.layout.of(row, column), element);
    }
}
