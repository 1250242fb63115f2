//! `webhooks/NAME.md`.

use std::collections::BTreeSet;

use threadline_ports::webhook::{Scheme, setting_name};

use super::document::Markdown;
use super::field::{Field, Table};
use super::files::{File, Folder};
use super::report::Report;
use super::target;
use crate::{Agent, Webhook};

const MAX_NAME_BYTES: usize = 64;

pub(super) fn read(folder: &Folder, agent: &Agent, report: &Report) -> Vec<Webhook> {
    let mut seen = BTreeSet::new();
    let files = folder.folders_named("webhooks").flat_map(|folder| folder.only_named_files("md", report));
    let webhooks = files.filter_map(|(name, file)| {
        if name.len() > MAX_NAME_BYTES || !name.chars().all(is_name_character) {
            let rule = format!("at most {MAX_NAME_BYTES} of a-z, A-Z, 0-9, `_` and `-`");
            report.add(
                &file.path,
                None,
                format!("a webhook's name is part of its URL, and takes {rule}; rename the file"),
            );
        } else if !seen.insert(setting_name(name)) {
            report.add(
                &file.path,
                None,
                format!("there is already a webhook with a name like `{name}`; rename one"),
            );
        }
        webhook(name, file, agent, report)
    });
    webhooks.collect()
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-".contains(c)
}

fn webhook(name: &str, file: &File, agent: &Agent, report: &Report) -> Option<Webhook> {
    let markdown = Markdown::parse_prompt(file, report)?;
    Field::root(&markdown.settings(report)?, file, report).table(|table| {
        let secret = table.require("secret", "${PAGER_SECRET}, in front matter between `---` lines");
        let secret = secret.and_then(|field| field.secret_name("PAGER_SECRET"));
        let (scheme, thread_key) =
            (scheme(table), table.get("thread_key").and_then(path).unwrap_or_default());
        let target = target::read(table, agent, report.channels());
        Some(Webhook {
            name: name.to_owned(),
            scheme,
            secret: secret?,
            thread_key,
            target,
            prompt: markdown.body,
        })
    })
}

fn scheme(table: &Table<'_>) -> Scheme {
    let header = table.get("signature_header");
    let verify = table.get("verify").and_then(|field| field.word(&["bearer", "standard", "hmac"]));
    match (verify, header) {
        (Some("hmac"), _) | (None, Some(_)) => {
            let is_header = |text: &str| text.chars().all(is_name_character);
            let header = table.require("signature_header", "X-Hub-Signature-256");
            let header = header.and_then(|field| {
                field.text_where(is_header, "a header's name, such as X-Hub-Signature-256")
            });
            Scheme::Hmac { header: header.unwrap_or_default() }
        }
        (verify, header) => {
            header.inspect(|field| field.complain("goes only with `verify: hmac`"));
            if verify == Some("standard") { Scheme::Standard } else { Scheme::Bearer }
        }
    }
}

fn path(field: &Field<'_>) -> Option<Vec<String>> {
    let is_plain = |step: &str| !step.is_empty() && !step.contains(['[', ']', '{', '}', '$', '/']);
    let expected =
        "a path in the payload with a dot between its steps, such as incident.id or alerts.0.fingerprint";
    let text = field.text_where(|text| text.split('.').all(is_plain), expected)?;
    Some(text.split('.').map(str::to_owned).collect())
}
