//! An expression as the comptime value that specialises a kernel.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::{LazyLock, Mutex, PoisonError};

use foldhash::HashSet;
use smallvec::SmallVec;

use crate::kernels::numeric::{Activation, BinaryOp, Format, UnaryOp};

/// How a value comes about. All but the first two hold the numbers of earlier nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Operand(usize),
    /// A host number, from this word of the kernel's arguments on.
    Number(usize),
    Unary(UnaryOp, usize),
    Activation(Activation, usize),
    Binary(BinaryOp, usize, usize),
    Where(usize, usize, usize),
    /// To a value's own half type, it rounds.
    Cast(usize),
    Bitcast(usize),
}

impl Node {
    /// The node with other numbers for its arguments.
    pub fn map(self, mut f: impl FnMut(usize) -> usize) -> Self {
        match self {
            Self::Operand(_) | Self::Number(_) => self,
            Self::Unary(op, a) => Self::Unary(op, f(a)),
            Self::Activation(activation, a) => Self::Activation(activation, f(a)),
            Self::Binary(op, a, b) => Self::Binary(op, f(a), f(b)),
            Self::Where(c, a, b) => Self::Where(f(c), f(a), f(b)),
            Self::Cast(a) => Self::Cast(f(a)),
            Self::Bitcast(a) => Self::Bitcast(f(a)),
        }
    }

    pub fn arguments(self) -> SmallVec<[usize; 3]> {
        let mut arguments = SmallVec::new();
        self.map(|a| {
            arguments.push(a);
            a
        });
        arguments
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Listing {
    /// With the type of each one's value.
    pub nodes: SmallVec<[(Node, Format); 8]>,
    /// How each operand is stored.
    pub operands: SmallVec<[Format; 4]>,
    /// Each result's node, and how it is stored.
    pub results: SmallVec<[(usize, Format); 4]>,
    /// The device's `fma` rounds only once.
    pub fused: bool,
}

impl Listing {
    /// The operand whose bits a result only moves.
    pub fn moved(&self, result: usize) -> Option<usize> {
        let (node, format) = self.results[result];
        match self.nodes[node].0 {
            Node::Operand(which) if self.operands[which] == format => Some(which),
            _ => None,
        }
    }
}

/// A listing that is kept once, for as long as the kernels that it specialises are.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Program(&'static Listing);

impl Program {
    pub fn new(listing: Listing) -> Self {
        static KNOWN: LazyLock<Mutex<HashSet<&'static Listing>>> = LazyLock::new(Mutex::default);
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        Self(known.get(&listing).copied().unwrap_or_else(|| {
            let kept = Box::leak(Box::new(listing));
            known.insert(kept);
            kept
        }))
    }
}

impl Deref for Program {
    type Target = Listing;

    fn deref(&self) -> &Listing {
        self.0
    }
}

impl PartialEq for Program {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Hash for Program {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}
