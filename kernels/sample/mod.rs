//! Drawing a token from each row of logits, without a sort.
//!
//! `top_k` and `top_p` each keep a prefix of the row's descending order, which a [`Cut`](cut::Cut) names. Histograms find
//! it, of counts for one and of probability *mass* for the other. Masses are added atomically as integers, and otherwise
//! in a fixed order, so a token does not depend on the run or on the batch.
//!
//! A cube holds a *tile* of a row in registers. [`DrawShort`] serves a row of one tile, or one that [`groups`] narrow to that.
//! [`long`] has the rest.

mod cut;
mod draw;
mod groups;
mod logits;
pub mod long;
mod sums;

pub use self::draw::{DrawShort, DrawShortLaunch, RequestLaunch};
pub use self::groups::{GroupPeaks, GroupPeaksLaunch, GroupsLaunch};
pub use self::logits::{Config, ITEMS, LogitsLaunch, SettingLaunch};
