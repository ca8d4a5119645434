//! Shows on standard error how far the work on a backup has come.

use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use ordercast::{Progress, Stage};

/// Quick work logs nothing. The waits between lines then double, up to the longest.
const FIRST_LINE: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// A bar on a terminal, which goes when this is dropped, or else a line in the log now and then.
pub(crate) fn show_progress() -> impl FnMut(Progress) + Send + 'static {
    let style = ProgressStyle::with_template("{wide_bar} {msg}").expect("the template is valid");
    let bar = ProgressBar::new(100).with_style(style).with_finish(ProgressFinish::AndClear);
    let (mut last_line, mut wait) = (Instant::now(), FIRST_LINE);
    move |Progress { stage, bytes, percent, .. }| {
        let verb = match stage {
            Stage::Copying => "copied",
            Stage::Checking => "checked",
            _ => "restored",
        };
        let text = format!("{verb} {percent}% of the backup, {}", HumanBytes(bytes));
        if !bar.is_hidden() {
            bar.set_position(percent.into());
            bar.set_message(text);
        } else if last_line.elapsed() >= wait {
            (last_line, wait) = (Instant::now(), LONGEST_WAIT.min(wait * 2));
            tracing::info!("{text}");
        }
    }
}
