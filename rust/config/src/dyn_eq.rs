//! Equality of trait objects, so that a reload can compare the configurations of plug-ins.

use std::any::Any;

pub trait DynEq: Any {
    /// Values of different types are never equal.
    fn is_equal_to(&self, other: &dyn Any) -> bool;
}

impl<T: Any + PartialEq> DynEq for T {
    fn is_equal_to(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}
