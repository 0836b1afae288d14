//! Output of any length, in bounded memory and on bounded disk.

use std::io;
use std::path::PathBuf;

use tokio::fs::File;
use tokio::io::AsyncWriteExt;

use super::{Masker, blocking, make_private};
use crate::ports::Workspace;

/// The most of one command's output that is saved to a file.
const SPILL_BYTES: u64 = 16 << 20;

/// The first third and the last two thirds of `cap` bytes of a stream.
pub(crate) struct Ends {
    cap: usize,
    head: Vec<u8>,
    tail: Vec<u8>,
    total: u64,
}

impl Ends {
    pub(crate) fn new(cap: usize) -> Self {
        Self { cap, head: Vec::new(), tail: Vec::new(), total: 0 }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.total == 0
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let (head, rest) = bytes.split_at(bytes.len().min(self.cap / 3 - self.head.len()));
        self.head.extend(head);
        let room = self.cap - self.cap / 3;
        self.tail.extend_from_slice(rest);
        // Trimming only at twice the size moves each byte once at most.
        if self.tail.len() > 2 * room {
            self.tail.drain(..self.tail.len() - room);
        }
    }

    fn kept(&self) -> Vec<u8> {
        [&self.head, &self.tail[self.tail.len().saturating_sub(self.cap - self.cap / 3)..]].concat()
    }

    /// What is kept, with a marker that ends in `rest` where something was left out.
    pub(crate) fn text(&self, rest: &str) -> String {
        let kept = self.kept();
        let cut = self.total - kept.len() as u64;
        if cut == 0 {
            return String::from_utf8_lossy(&kept).into_owned();
        }
        let (head, tail) = kept.split_at(self.head.len());
        let (head, tail) = (String::from_utf8_lossy(head), String::from_utf8_lossy(tail));
        format!("{head}\n[… {cut} bytes cut{rest} …]\n{tail}")
    }
}

/// How many of `bytes` come before a last character that is still incomplete.
pub(super) fn whole_characters(bytes: &[u8]) -> usize {
    let is_incomplete = |start: &usize| {
        str::from_utf8(&bytes[*start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(is_incomplete).unwrap_or(bytes.len())
}

/// A command's output: its ends in memory and, once it outgrows them, its start in a file.
pub(super) struct Capture {
    ends: Ends,
    spill: Spill,
    masker: Masker,
}

enum Spill {
    Unused(PathBuf),
    Open(PathBuf, File),
    /// A full disk costs the saved copy, and never the command.
    Failed,
}

impl Capture {
    pub(super) fn new(cap: usize, workspace: &Workspace) -> Self {
        let path = workspace.spill.join(format!("command-{:012x}.txt", fastrand::u64(..1 << 48)));
        Self {
            ends: Ends::new(cap),
            spill: Spill::Unused(path),
            masker: Masker::new(&workspace.settings),
        }
    }

    pub(super) async fn push(&mut self, bytes: &[u8]) {
        let bytes = self.masker.pass(bytes);
        self.keep(&bytes).await;
    }

    async fn keep(&mut self, bytes: &[u8]) {
        let outgrown = self.ends.total + bytes.len() as u64 > self.ends.cap as u64;
        if outgrown && self.ends.total < SPILL_BYTES && self.save(bytes).await.is_err() {
            self.spill = Spill::Failed;
        }
        self.ends.push(bytes);
    }

    async fn save(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut unsaved = Vec::new();
        if let Spill::Unused(path) = &self.spill {
            let folder = path.parent().unwrap_or(path).to_owned();
            blocking(move || make_private(&folder)).await?;
            self.spill = Spill::Open(path.clone(), File::create_new(path).await?);
            unsaved = self.ends.kept();
        }
        if let Spill::Open(_, file) = &mut self.spill {
            let room = (SPILL_BYTES - self.ends.total) as usize;
            unsaved.extend_from_slice(&bytes[..bytes.len().min(room)]);
            file.write_all(&unsaved).await?;
            file.flush().await?;
        }
        Ok(())
    }

    pub(super) async fn finish(mut self) -> String {
        let rest = self.masker.rest().to_vec();
        self.keep(&rest).await;
        let part = match self.ends.total {
            ..=SPILL_BYTES => "all of it".into(),
            _ => format!("the first {} MiB", SPILL_BYTES >> 20),
        };
        let rest = match &self.spill {
            Spill::Open(path, _) => format!("; read or grep {part} in {}", path.display()),
            Spill::Unused(_) | Spill::Failed => String::new(),
        };
        self.ends.text(&rest)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
        })]
        #[test]
        fn the_ends_are_the_same_however_the_stream_is_split(text in "[a-z]{0,90}", size in 1..40usize) {
            let mut ends = Ends::new(30);
            text.as_bytes().chunks(size).for_each(|chunk| ends.push(chunk));
            let expected = match text.len().saturating_sub(30) {
                0 => text.clone(),
                cut => format!("{}\n[… {cut} bytes cut …]\n{}", &text[..10], &text[cut + 10..]),
            };
            prop_assert_eq!(ends.text(""), expected);
        }
    }

    #[test]
    fn only_an_unfinished_last_character_is_held_back() {
        let snow = "a雪".as_bytes();
        let lengths = [&snow[..2], &snow[..3], snow, b"a\xff"].map(whole_characters);
        assert_eq!(lengths, [1, 1, 4, 2]);
    }
}
