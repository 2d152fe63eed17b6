//! Reads `--ends`: a time, a duration from now, or `never`.

use chrono::{DateTime, Local, NaiveDateTime, NaiveTime, TimeDelta, TimeZone, Utc};

/// A later end is taken for a slip of the hand, which would keep a class's labs for years.
const FURTHEST: TimeDelta = TimeDelta::days(366);
const FORMS: &str = "give a duration (8h, 3days), a local time (17:00, \"2027-03-05 17:00\"), \
                     a time with its zone (2027-03-05T17:00:00Z), or never";

/// `None` is no end.
#[derive(Clone, Debug, PartialEq)]
pub struct Ends(pub Option<DateTime<Utc>>);

pub fn parse(text: &str) -> Result<Ends, String> {
    seen_from(text.trim(), &Local::now())
}

fn seen_from<Zone: TimeZone>(text: &str, now: &DateTime<Zone>) -> Result<Ends, String> {
    if text.eq_ignore_ascii_case("never") {
        return Ok(Ends(None));
    }
    let end = if let Ok(duration) = humantime::parse_duration(text) {
        let span = TimeDelta::from_std(duration).unwrap_or(TimeDelta::MAX);
        now.to_utc().checked_add_signed(span).unwrap_or(DateTime::<Utc>::MAX_UTC)
    } else {
        moment(&text.replacen(' ', "T", 1), now)?
    };
    match end - now.to_utc() {
        ahead if ahead <= TimeDelta::zero() => Err("that time has passed".into()),
        ahead if ahead > FURTHEST => Err("that is more than a year away".into()),
        _ => Ok(Ends(Some(end))),
    }
}

fn moment<Zone: TimeZone>(text: &str, now: &DateTime<Zone>) -> Result<DateTime<Utc>, String> {
    let zoned = DateTime::parse_from_rfc3339(text);
    if let Ok(time) = zoned.or_else(|_| DateTime::parse_from_str(text, "%Y-%m-%dT%H:%M%#z")) {
        return Ok(time.to_utc());
    }
    let local = NaiveDateTime::parse_from_str(text, "%Y-%m-%dT%H:%M:%S")
        .or_else(|_| NaiveDateTime::parse_from_str(text, "%Y-%m-%dT%H:%M"))
        .or_else(|_| NaiveTime::parse_from_str(text, "%H:%M").map(|t| now.date_naive().and_time(t)))
        .map_err(|_| FORMS)?;
    let time = now.timezone().from_local_datetime(&local).single();
    time.map(|time| time.to_utc()).ok_or("the clocks change then: add the zone's offset".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Ends, String> {
        seen_from(text, &DateTime::parse_from_rfc3339("2027-03-01T09:00:00+01:00").unwrap())
    }

    #[test]
    fn every_form_names_the_same_moment() {
        let end = Ends("2027-03-01T16:00:00Z".parse().ok());
        for text in [
            "8h",
            "7h 60m",
            "17:00",
            "2027-03-01 17:00",
            "2027-03-01T17:00:00",
            "2027-03-01T16:00Z",
            "2027-03-01 11:00:00-05:00",
        ] {
            assert_eq!(read(text).as_ref(), Ok(&end), "{text}");
        }
        assert_eq!(read("never"), Ok(Ends(None)));
    }

    #[test]
    fn a_past_distant_or_unclear_end_is_refused() {
        for (text, why) in [
            ("08:00", "passed"),
            ("0s", "passed"),
            ("2207-03-01 17:00", "a year"),
            ("500000000000years", "a year"),
            ("2027-03-05", "give a"),
            ("03/05/2027 17:00", "give a"),
            ("8", "give a"),
        ] {
            assert!(read(text).unwrap_err().contains(why), "{text}");
        }
    }
}
