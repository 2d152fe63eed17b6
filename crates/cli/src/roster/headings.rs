//! The words that exports put above a column of ids, and in rows that are not students.

/// How surely a heading stands above the ids. The surest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// The last column of our own links file.
    MarkedId,
    StudentId,
    OtherId,
    Email,
    /// A heading, but one that does not single out its column among others.
    Person,
}

/// Without case, spaces and punctuation.
pub fn folded(text: &str) -> String {
    /// No heading that we know is longer, and a cell may be megabytes.
    const MAX_CHARS: usize = 200;
    let letters = text.chars().take(MAX_CHARS).filter(|c| c.is_alphanumeric());
    letters.flat_map(char::to_lowercase).collect()
}

pub fn rank(heading: &str) -> Option<Rank> {
    let folded = folded(heading);
    let singular = folded.strip_suffix('s').unwrap_or(&folded);
    [&folded[..], singular].into_iter().find_map(|word| match word {
        "idastext" => Some(Rank::MarkedId),
        "studentid" | "studentnumber" | "studentno" | "studentidnumber" => Some(Rank::StudentId),
        "id" | "idnumber" | "userid" | "sisid" | "sisuserid" | "sisloginid" | "loginid"
        | "login" | "username" | "netid" | "orgdefinedid" | "learnerid" | "participantid"
        | "employeeid" => Some(Rank::OtherId),
        "email" | "emailaddress" | "mail" | "studentemail" => Some(Rank::Email),
        "student" | "studentname" | "name" | "fullname" | "firstname" | "lastname" | "surname"
        | "user" | "learner" | "participant" | "attendee" | "member" | "roster" => {
            Some(Rank::Person)
        }
        _ => None,
    })
}

/// Starts a row of sums at the foot of a sheet.
pub fn is_total(cell: &str) -> bool {
    matches!(&*folded(cell), "total" | "totals" | "grandtotal" | "subtotal" | "average")
}

/// Starts a row without an id that Canvas or Google Classroom puts below the header.
pub fn is_gradebook_label(cell: &str) -> bool {
    matches!(
        &*folded(cell),
        "pointspossible" | "manualposting" | "muted" | "date" | "points" | "classaverage"
    )
}

/// The account behind Canvas's student view, as its gradebook names it.
pub fn is_test_student(cell: &str) -> bool {
    matches!(cell, "Student, Test" | "Test Student")
}
