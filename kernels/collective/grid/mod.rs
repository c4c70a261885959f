//! What the cubes of a launch do together.

pub mod inbox;
pub mod look_back;
pub mod prefix_tree;
mod slot;
