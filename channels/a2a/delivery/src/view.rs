//! A stored task, as its caller is shown it.

use serde::Serialize;
use threadline_a2a::Address;
use threadline_a2a_wire::{Artifact, Content, Message, Part, Role, Task, TaskStatus};
use threadline_channel::delivery::Services;
use threadline_ports::PortError;

use crate::files::FILES_MAX_BYTES;
use crate::record::Record;
use crate::store::{Entry, File, Said, Store};

/// For the tasks of one response, by [`response_bytes`]. It leaves room in Lambda's 6 MB.
pub(crate) const RESPONSE_MAX_BYTES: usize = 5 << 20;

/// How much of each task goes into one response.
pub(crate) struct View<'a> {
    services: &'a Services,
    history_length: Option<usize>,
    pub(crate) has_artifacts: bool,
    /// What the response still has room for.
    file_bytes_left: usize,
}

impl<'a> View<'a> {
    pub(crate) fn new(services: &'a Services, history_length: Option<usize>) -> Self {
        Self { services, history_length, has_artifacts: true, file_bytes_left: FILES_MAX_BYTES }
    }

    pub(crate) async fn task(&mut self, caller: &str, id: &str, record: &Record) -> Result<Task, PortError> {
        let session = Address { caller: caller.to_owned(), context: record.context.clone() }.session();
        let entries = Store(self.services.threads.clone()).entries(&session, id).await?;
        let in_task = |message| Message {
            task_id: Some(id.to_owned()),
            context_id: Some(record.context.clone()),
            ..message
        };
        let timestamp =
            jiff::Timestamp::from_millisecond(record.updated.0 as i64).ok().map(|at| format!("{at:.3}"));
        let status = TaskStatus {
            state: record.state(),
            message: status_message(id, record, &entries).map(in_task),
            timestamp,
        };
        let (mut history, mut artifacts) = (Vec::new(), Vec::new());
        for Entry { key: artifact_id, said, .. } in entries {
            match said {
                Said::Message(message) => history.push(in_task(message)),
                Said::Reply(text) if self.has_artifacts => {
                    let parts = vec![Part { media_type: Some("text/markdown".into()), ..Part::text(text) }];
                    artifacts.push(Artifact {
                        artifact_id,
                        name: Some("reply".into()),
                        description: None,
                        parts,
                    });
                }
                Said::File(file) if self.has_artifacts => {
                    let parts = vec![self.file(&file).await?];
                    artifacts.push(Artifact {
                        artifact_id,
                        name: Some(file.name),
                        description: file.comment,
                        parts,
                    });
                }
                _ => {}
            }
        }
        // The protocol lets a server give less history than was asked for, so the oldest makes room.
        let mut bytes = None;
        let fits = |message: &&Message| {
            let bytes = bytes.get_or_insert_with(|| response_bytes(&(&status.message, &artifacts)));
            *bytes += response_bytes(message);
            *bytes <= RESPONSE_MAX_BYTES
        };
        let kept =
            history.iter().rev().take(self.history_length.unwrap_or(usize::MAX)).take_while(fits).count();
        history.drain(..history.len() - kept);
        Ok(Task { id: id.to_owned(), context_id: record.context.clone(), status, artifacts, history })
    }

    /// A file that cannot be given has a sentence in its place.
    async fn file(&mut self, file: &File) -> Result<Part, PortError> {
        let name = &file.name;
        let Some(left) = self.file_bytes_left.checked_sub(file.size_bytes) else {
            let limit = FILES_MAX_BYTES >> 20;
            return Ok(Part::text(format!(
                "The file {name:?} is left out, since one response holds {limit} MiB of files."
            )));
        };
        self.file_bytes_left = left;
        Ok(match self.services.blobs.get(&file.blob).await? {
            Some(bytes) => Part {
                content: Content::Raw(bytes.into()),
                filename: Some(name.clone()),
                media_type: Some(file.media_type.clone()),
            },
            None => Part::text(format!("The file {name:?} has expired.")),
        })
    }
}

/// The request that is awaited. Without one, our own notes and why the task ended.
fn status_message(task: &str, record: &Record, entries: &[Entry]) -> Option<Message> {
    let message_id = format!("{}-{task}", record.news().unwrap_or_else(|| "notes".to_owned()));
    if let Some(request) = record.awaited() {
        let entry = entries.iter().find(|entry| entry.key == request.id.as_str())?;
        let (Said::Message(asked) | Said::Link(asked)) = &entry.said else { return None };
        // A request that is asked again is a new message, which starts with why.
        let Some(why) = record.refusals(&request.id).pop() else { return Some(asked.clone()) };
        return Some(Message {
            message_id,
            parts: [vec![Part::text(why)], asked.parts.clone()].concat(),
            ..asked.clone()
        });
    }
    let notes =
        entries.iter().filter_map(|entry| if let Said::Note(note) = &entry.said { Some(note) } else { None });
    let parts: Vec<_> = notes.chain(record.end.iter().flat_map(|end| &end.reason)).map(Part::text).collect();
    (!parts.is_empty()).then(|| Message { message_id, role: Role::Agent, parts, ..Message::default() })
}

/// Lambda is given an HTTP body as a JSON string, so the body's quotes and backslashes are escaped once more.
pub(crate) fn response_bytes(value: &impl Serialize) -> usize {
    let json = serde_json::to_string(value).unwrap_or_default();
    json.len() + json.bytes().filter(|byte| matches!(byte, b'"' | b'\\')).count()
}
