//! A list of notes or errors whose length does not grow with the input that causes them.

/// Keeps the first `MAX_COUNT` texts, and only counts the others.
#[derive(Default)]
pub(crate) struct BoundedList<const MAX_COUNT: usize> {
    texts: Vec<String>,
    omitted_count: usize,
}

impl<const MAX_COUNT: usize> BoundedList<MAX_COUNT> {
    pub fn push(&mut self, text: String) {
        if self.texts.len() < MAX_COUNT {
            self.texts.push(text);
        } else {
            self.omitted_count += 1;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }

    /// Returns the kept texts, followed by one that counts the omitted ones.
    pub fn into_vec(mut self) -> Vec<String> {
        if self.omitted_count > 0 {
            self.texts.push(format!("and {} more", self.omitted_count));
        }
        self.texts
    }
}
