//! What a terminal has shown, as plain text.

use rustix::process::Pid;

use crate::process::Keys;

/// Shows `$ `, after an escape sequence that marks a prompt and names the shell's process.
pub(super) const PROMPT: &str = r"PS1=\e]133;A;$$\a$ ";
/// At least this much is kept, and at most twice as much.
const SCROLLBACK_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Screen {
    pub(super) text: String,
    /// How many bytes have scrolled away before `text`.
    lost: usize,
    after_return: bool,
    /// Where the latest prompt starts, and the shell that showed it.
    pub(super) prompt: Option<(usize, Pid)>,
    /// How the shell ended.
    pub(super) exit: Option<String>,
}

impl Screen {
    /// The position after all that has been shown.
    pub(super) fn end(&self) -> usize {
        self.lost + self.text.len()
    }

    /// What has been shown since `position`, which moves to the end.
    pub(super) fn since(&self, position: &mut usize) -> String {
        let start = std::mem::replace(position, self.end());
        match start.checked_sub(self.lost) {
            Some(start) => self.text[start..].to_owned(),
            None => format!("[… {} bytes cut …]\n{}", self.lost - start, self.text),
        }
    }

    /// Masks the keys that end after `position`, so that none is shown in two halves.
    pub(super) fn mask(&mut self, position: usize, keys: &Keys) {
        let from =
            self.text.floor_char_boundary(position.saturating_sub(self.lost + keys.longest()));
        let recent = self.text.split_off(from);
        self.text += &keys.masked(recent);
    }

    fn push(&mut self, letter: char) {
        self.after_return = false;
        self.text.push(letter);
        if self.text.len() > 2 * SCROLLBACK_BYTES {
            let cut = self.text.ceil_char_boundary(SCROLLBACK_BYTES);
            self.text.drain(..cut);
            self.lost += cut;
        }
    }
}

impl vte::Perform for Screen {
    fn print(&mut self, letter: char) {
        // A line that is drawn again, such as a progress bar, becomes a new line.
        if self.after_return && !self.text.ends_with('\n') {
            self.push('\n');
        }
        self.push(letter);
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\r' => self.after_return = true,
            b'\n' | b'\t' => self.push(byte.into()),
            _ => {}
        }
    }

    fn osc_dispatch(&mut self, parameters: &[&[u8]], _: bool) {
        if let [b"133", b"A", pid] = parameters
            && let Ok(pid @ 1..) = String::from_utf8_lossy(pid).parse()
        {
            self.prompt = Pid::from_raw(pid).map(|shell| (self.end(), shell));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Settings;

    #[test]
    fn the_second_half_of_a_key_is_never_shown() {
        let mut settings = Settings::default();
        settings.environment.0.insert("OPENAI_API_KEY".into(), "sk-0123456789".into());
        let (mut screen, mut shown) = (Screen::default(), 0);
        let news = ["é sk-01", "23456789 é"].map(|piece| {
            let before = screen.end();
            piece.chars().for_each(|letter| screen.push(letter));
            screen.mask(before, &Keys::of(&settings));
            screen.since(&mut shown)
        });
        assert_eq!(news, ["é sk-01", "******** é"]);
    }
}
