//! The chart that `--timings` prints.

use std::time::Duration;

const WIDTH: f64 = 40.0;
const SHORTEST_SHOWN: Duration = Duration::from_millis(10);

/// A step, with times counted from the start of the command.
pub(super) struct Span {
    pub(super) step: String,
    pub(super) title: String,
    pub(super) start: Duration,
    pub(super) end: Option<Duration>,
}

impl Span {
    pub(super) fn length(&self) -> Duration {
        self.end.unwrap_or(self.start).saturating_sub(self.start)
    }
}

pub(super) fn chart(spans: &[Span], total: Duration) -> String {
    let mut rows = Vec::new();
    add_rows(spans, "", total, &mut rows);
    rows.push(["total".to_owned(), String::new(), seconds(total), String::new()]);
    super::table(["STEP", " START", "  TOOK", ""], rows).trim_end().to_owned()
}

/// Children follow their parent, although steps that ran side by side began in a mixed order.
fn add_rows(spans: &[Span], parent: &str, total: Duration, rows: &mut Vec<[String; 4]>) {
    let column = |time: Duration| (time.div_duration_f64(total) * WIDTH).round() as usize;
    for span in spans.iter().filter(|span| span.length() >= SHORTEST_SHOWN) {
        let (above, name) = span.step.rsplit_once('/').unwrap_or(("", &span.step));
        if above == parent {
            let indent = "  ".repeat(span.step.matches('/').count());
            let bar = " ".repeat(column(span.start)) + &"█".repeat(column(span.length()).max(1));
            rows.push([indent + name, seconds(span.start), seconds(span.length()), bar]);
            add_rows(spans, &span.step, total, rows);
        }
    }
}

fn seconds(time: Duration) -> String {
    format!("{:5.2}s", time.as_secs_f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_are_drawn_under_their_parents() {
        let span = |step: &str, start, end| Span {
            step: step.into(),
            title: String::new(),
            start: Duration::from_millis(start),
            end: Some(Duration::from_millis(end)),
        };
        let spans =
            [span("a", 0, 3000), span("b", 1000, 4000), span("a/certs", 1000, 2000), span("a/instant", 2000, 2001)];
        insta::assert_snapshot!(chart(&spans, Duration::from_secs(4)), @r"
        STEP       START     TOOK
        a          0.00s    3.00s   ██████████████████████████████
          certs    1.00s    1.00s             ██████████
        b          1.00s    3.00s             ██████████████████████████████
        total               4.00s
        ");
    }
}
