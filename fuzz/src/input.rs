/// The fuzzer's bytes, read as choices. Once they run out, every choice is zero.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn flag(&mut self) -> bool {
        self.byte() % 2 == 1
    }

    /// An index into `length` things, or 0 if there are none.
    pub fn below(&mut self, length: usize) -> usize {
        let high = if length > 256 { self.byte() } else { 0 };
        usize::from(u16::from_be_bytes([high, self.byte()])) % length.max(1)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn bytes(&mut self) -> &'a [u8] {
        let length = usize::from(self.byte()).min(self.0.len());
        self.0.split_off(..length).unwrap_or_default()
    }

    /// A number that is small, or next to a power of two, where arithmetic goes wrong.
    pub fn number(&mut self) -> u64 {
        match self.byte() {
            small @ ..128 => u64::from(small % 16),
            large => {
                let power = self.pick(&[7, 8, 16, 31, 32, 48, 56, 60, 61, 62, 63, 64]);
                let power = 1u64.checked_shl(power).unwrap_or(0);
                power.wrapping_add(u64::from(large % 8)).wrapping_sub(6)
            }
        }
    }

    /// Replaces a few stretches of `text`, or none.
    pub fn splice(&mut self, mut text: Vec<u8>) -> Vec<u8> {
        for _ in 0..self.pick(&[0, 0, 1, 3]) {
            let start = self.below(text.len());
            let end = text.len().min(start + self.below(256));
            text.splice(start..end, self.bytes().iter().copied());
        }
        text
    }

    /// Changes one field of a postcard encoding. Tags, lengths and numbers are all varints there,
    /// so replacing a whole varint mostly gives a well-formed value that says something else.
    pub fn falsify(&mut self, encoded: &mut Vec<u8>) {
        let ends = (1..=encoded.len()).filter(|&end| encoded[end - 1] < 0x80);
        let bounds: Vec<usize> = [0].into_iter().chain(ends).collect();
        let field = self.below(bounds.len());
        let (start, end) = (bounds[field], bounds.get(field + 1).copied().unwrap_or(encoded.len()));
        let old: u64 = postcard::from_bytes(&encoded[start..end]).unwrap_or(0);
        let varint = |number: u64| postcard::to_allocvec(&number).unwrap();
        let new = match self.below(8) {
            0 => varint(old.wrapping_add(1)),
            1 => varint(old.wrapping_sub(1)),
            2 => self.bytes().to_vec(),
            3 => [varint(self.number()), varint(old)].concat(),
            _ => varint(self.number()),
        };
        encoded.splice(start..end, new);
    }
}
