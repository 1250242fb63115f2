//! Text that is new on every run, so that nothing can have been tuned to it.

const SYLLABLES: [&str; 16] =
    ["an", "bel", "cor", "de", "ex", "fal", "gün", "hi", "ja", "lo", "mer", "né", "pos", "qui", "st", "語"];

fn word() -> String {
    (0..fastrand::usize(1..4)).map(|_| SYLLABLES[fastrand::usize(..SYLLABLES.len())]).collect()
}

/// About `bytes` of lines, with the marks that Markdown and mrkdwn have in common.
pub(crate) fn prose(bytes: usize) -> String {
    let mut text = String::with_capacity(bytes + 64);
    while text.len() < bytes {
        text += &match fastrand::u8(..40) {
            0 => format!("*{}* ", word()),
            1 => format!("`{}` ", word()),
            2 => format!("_{}_ 🙂 ", word()),
            3 => format!("{}.\n- ", word()),
            4 | 5 => format!("{}.\n", word()),
            _ => word() + " ",
        };
    }
    text + "end."
}
