//! Counts and rates, as people write them.

use crate::time;

const CLIENTS_MAX: f64 = 1e9;
const EVENT_RATE_MAX: f64 = 1e5;

/// For clap. Takes 100000, 100,000, 100_000, 100k and 1.5m.
pub fn parse_count(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase().replace('_', "");
    // Only between thousands: in 1,5k a comma may be a decimal point.
    let is_grouped = text.split(',').skip(1).all(|group| group.len() == 3);
    let text = if is_grouped { text.replace(',', "") } else { text };
    let scaled = [("k", 1e3), ("m", 1e6), ("", 1.0)]
        .into_iter()
        .find_map(|(suffix, scale)| Some(text.strip_suffix(suffix)?.parse::<f64>().ok()? * scale));
    let is_whole = |count: &f64| (count - count.round()).abs() < 1e-6;
    // Nor is 100.000 a hundred, where a point stands between thousands.
    let is_clear = !text.contains('.') || text.ends_with(['k', 'm']);
    let count = scaled.filter(|it| is_clear && is_whole(it) && (1.0..=CLIENTS_MAX).contains(it));
    let count = count.ok_or("expected a count from 1 to 1,000,000,000, such as 100000 or 100k")?;
    Ok(count.round() as u64)
}

/// For clap. Gives events a second.
pub fn parse_rate(text: &str) -> Result<f64, String> {
    let text = text.to_lowercase();
    let (number, unit) = text.split_once('/').unwrap_or((&text, "s"));
    let seconds = time::parse(&format!("1{}", unit.trim())).ok();
    let seconds = seconds.filter(|_| unit.trim().starts_with(char::is_alphabetic));
    let rate = number.trim().parse::<f64>().ok().zip(seconds);
    let rate = rate.map(|(number, period)| number / period.as_secs_f64());
    rate.filter(|rate| (0.0..=EVENT_RATE_MAX).contains(rate))
        .ok_or("expected a rate of up to 100,000 a second, such as 0.5, 2/min or 5/h".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_read_unless_they_are_ambiguous() {
        for text in ["100000", " 100,000 ", "100_000", "100K", "0.1m", "1e5"] {
            assert_eq!(parse_count(text), Ok(100_000), "{text}");
        }
        for text in ["0", "-5", "1,5k", "100.000", "2.5", "NaN", "1e10", ""] {
            assert!(parse_count(text).is_err(), "{text}");
        }
    }

    #[test]
    fn rates_are_for_a_second() {
        for text in ["0.5", "0.5/s", "30/min", "30 / Minute", "1800/h"] {
            assert_eq!(parse_rate(text), Ok(0.5), "{text}");
        }
        for text in ["-1", "inf", "NaN", "1/", "1/5", "1/5s", "fast"] {
            assert!(parse_rate(text).is_err(), "{text}");
        }
    }
}
