//! Doubly linked lists of small numbers, in one vector. Nothing here allocates for each change.

/// Every number is a ring of its own until it is pushed onto another, which is that list's head.
pub(super) struct Lists(Vec<Link>);

#[derive(Clone, Copy)]
struct Link {
    previous: usize,
    next: usize,
}

impl Lists {
    pub fn with_capacity(numbers: usize) -> Self {
        Self(Vec::with_capacity(numbers))
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Adds the next number.
    pub fn grow(&mut self) {
        self.0.push(Link { previous: self.0.len(), next: self.0.len() });
    }

    pub fn push_back(&mut self, head: usize, number: usize) {
        let last = std::mem::replace(&mut self.0[head].previous, number);
        self.0[last].next = number;
        self.0[number] = Link { previous: last, next: head };
    }

    pub fn push_front(&mut self, head: usize, number: usize) {
        self.push_back(self.0[head].next, number);
    }

    /// From whichever list it is in.
    pub fn remove(&mut self, number: usize) {
        let alone = Link { previous: number, next: number };
        let Link { previous, next } = std::mem::replace(&mut self.0[number], alone);
        (self.0[previous].next, self.0[next].previous) = (next, previous);
    }

    pub fn iter(&self, head: usize) -> impl Iterator<Item = usize> {
        let ring =
            std::iter::successors(Some(self.0[head].next), |&number| Some(self.0[number].next));
        ring.take_while(move |&number| number != head)
    }
}
