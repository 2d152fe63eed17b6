//! `rootnode work`: the archives of a student's kept work.

use std::{
    io::IsTerminal,
    path::{Path, PathBuf},
};

use http::Method;
use indicatif::HumanBytes;
use rootnode_api::KeptWork;
use serde_json::json;

use crate::{
    cells::time,
    client::{Client, escaped},
    context::Context,
    exit::Exit,
    private_file,
    screen::{Column, View},
    terminal::{some_of, while_spinning},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List a student's archives, one for each template.
    #[command(alias = "ls")]
    List {
        student: String,
        #[command(flatten)]
        view: View,
    },
    /// Download an archive, as a tar file.
    Download {
        #[command(flatten)]
        archive: Archive,
        /// A file that does not exist yet, or - for standard output.
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
    },
    /// Delete an archive.
    Delete(Archive),
}

#[derive(clap::Args)]
pub struct Archive {
    student: String,
    /// Needed when the student has more than one archive.
    #[arg(long)]
    template: Option<String>,
}

const LIST: &[Column<KeptWork>] = &[
    ("TEMPLATE", |w| w.template.clone()),
    ("SIZE", |w| HumanBytes(w.bytes.unsigned_abs().into()).to_string()),
    ("SAVED", |w| time(w.saved_at)),
];

fn archives(student: &str) -> String {
    format!("/students/{}/work", escaped(student))
}

impl Archive {
    fn path(&self, client: &Client) -> anyhow::Result<String> {
        let (student, path) = (&self.student, archives(&self.student));
        let templates = match &self.template {
            Some(template) => vec![template.clone()],
            None => {
                client.list::<KeptWork>(&path)?.iter().map(|work| work.template.clone()).collect()
            }
        };
        match &templates[..] {
            [template] => Ok(format!("{path}/{}", escaped(template))),
            [] => Err(Exit::NotFound.because(format!(
                "{student:?} has no kept work. It is saved when a lab is reset or destroyed."
            ))),
            _ => Err(Exit::BadInput.because(format!(
                "{student:?} has work in several templates. Choose with --template: {}.",
                some_of(&templates)
            ))),
        }
    }
}

impl Command {
    pub fn run(self, context: &Context) -> anyhow::Result<()> {
        let Context { client, screen, .. } = context;
        match self {
            Self::List { student, view } => {
                screen.list(&view, LIST, || client.list(&archives(&student)))
            }
            Self::Download { archive, output } => download(context, &archive, &output),
            Self::Delete(archive) => {
                client.call(Method::DELETE, &archive.path(client)?).send()?;
                screen.show(&json!({ "deleted": true }), |_| "Deleted.".into())
            }
        }
    }
}

fn download(context: &Context, archive: &Archive, output: &Path) -> anyhow::Result<()> {
    let Context { client, screen, .. } = context;
    let fetch = || anyhow::Ok(client.call(Method::GET, &archive.path(client)?).send()?.into_body());
    if output == Path::new("-") {
        if std::io::stdout().is_terminal() {
            return Err(Exit::BadInput.because("An archive is not text. Pipe it, or name a file."));
        }
        return screen.write(fetch()?.into_reader());
    }
    let file = output.display().to_string();
    if output.exists() {
        return Err(Exit::BadInput.because(format!("{file} exists. Remove it, or name another.")));
    }
    let bytes =
        while_spinning("Downloading", || private_file::write(output, fetch()?.into_reader()))?;
    let summary = format!("Wrote {} to {file}.", HumanBytes(bytes));
    screen.show(&json!({ "file": file, "bytes": bytes }), |_| summary)
}
