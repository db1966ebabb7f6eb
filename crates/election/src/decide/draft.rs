//! Most decisions change nothing, so a document is copied only when one does.

use std::ops::{Deref, DerefMut};

pub(super) struct Draft<'a, T> {
    original: &'a T,
    copy: Option<T>,
}

impl<'a, T: PartialEq> Draft<'a, T> {
    pub(super) fn of(original: &'a T) -> Self {
        Self { original, copy: None }
    }

    pub(super) fn if_changed(self) -> Option<T> {
        self.copy.filter(|copy| copy != self.original)
    }
}

impl<T> Deref for Draft<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.copy.as_ref().unwrap_or(self.original)
    }
}

impl<T: Clone> DerefMut for Draft<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.copy.get_or_insert_with(|| self.original.clone())
    }
}
