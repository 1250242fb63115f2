//! Making an index.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use bm25::{EmbedderBuilder, Embedding, Scorer, TokenEmbedding};
use bytes::Bytes;
use threadline_protocol::text::clip;
use unicode_normalization::UnicodeNormalization;

use crate::document::{self, Document, ReadDocument, Text};
use crate::front_matter::{self, FrontMatter};
use crate::index::{self, Catalog, Entry, PassageRecord, Posting};
use crate::passages::{self, Passage};
use crate::terms::{Analyzed, Analyzer};

/// The readers of HTML and of documents recurse. Pages of the stack that are never touched cost no memory.
const STACK_BYTES: usize = 64 << 20;
const TITLE_MAX_UTF16: usize = 200;
/// No browser is sure to take a longer address, and a cut one would lead elsewhere.
const URL_MAX_BYTES: usize = 8_000;

/// The bytes of an [`Index`](crate::Index) of these files, which are named by their paths inside the
/// folder. The same files give the same bytes.
pub fn build(files: &[(String, Bytes)], read_document: ReadDocument) -> io::Result<Bytes> {
    let work = || {
        // macOS may spell an accent in a name as two characters, which a model would type back as one.
        let files: BTreeMap<String, _> =
            files.iter().map(|(path, bytes)| (path.nfc().collect(), bytes)).collect();
        let mut builder = Builder::new();
        for (path, bytes) in files {
            let document = document::read(&path, bytes.clone(), read_document);
            builder.add(path, document);
        }
        builder.finish()
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work)?;
        thread.join().map_err(|_| io::Error::other("indexing crashed"))?
    })
}

struct Builder {
    analyzer: Analyzer,
    entries: Vec<Entry>,
    passages: Vec<PassageRecord>,
    /// The terms of each of `passages`.
    terms: Vec<String>,
    texts: Vec<u8>,
    files: Vec<u8>,
}

impl Builder {
    fn new() -> Self {
        Self {
            analyzer: Analyzer::new(),
            entries: Vec::new(),
            passages: Vec::new(),
            terms: Vec::new(),
            texts: Vec::new(),
            files: Vec::new(),
        }
    }

    fn add(&mut self, path: String, Document { file, text }: Document) {
        let mut entry = Entry { path, file: append(&mut self.files, &file), ..Entry::default() };
        match text {
            Text::Own { is_markdown } => {
                let text = String::from_utf8_lossy(&file);
                // A YAML file, among others, can begin with `---` and have no front matter.
                let may_have_front_matter = is_markdown || entry.path.to_ascii_lowercase().ends_with(".txt");
                let front =
                    if may_have_front_matter { front_matter::read(&text) } else { Default::default() };
                self.add_text(&mut entry, &text, front, is_markdown);
            }
            Text::Converted(text) => {
                entry.converted = Some(append(&mut self.texts, text.as_bytes()));
                self.add_text(&mut entry, &text, FrontMatter::default(), true);
            }
            Text::Asset => self.add_text(&mut entry, "", FrontMatter::default(), false),
            Text::Unreadable(why) => {
                entry.unreadable = Some(why);
                self.add_text(&mut entry, "", FrontMatter::default(), false);
            }
        }
        self.entries.push(entry);
    }

    fn add_text(&mut self, entry: &mut Entry, text: &str, front: FrontMatter, is_markdown: bool) {
        entry.title = front.title.map(|title| clip(&title, TITLE_MAX_UTF16));
        entry.url = front.url.filter(|url| url.len() <= URL_MAX_BYTES);
        let mut passages = passages::split(text, front.end, is_markdown);
        if passages.is_empty() {
            // A file without text is still found by its name.
            passages.push(Passage { range: 0..0, headings: String::new() });
        }
        // A passage seldom repeats what its document is about, so each has the document's names too.
        let name = match entry.path.rsplit_once('.') {
            Some((name, extension)) if !extension.contains('/') => name,
            _ => entry.path.as_str(),
        };
        let names = self.analyzer.terms(&format!("{name} {}", entry.title.as_deref().unwrap_or_default()));
        let mut only_in_first = self.analyzer.terms(&front.other_values);
        let (mut first_line, mut counted_to) = (1, 0);
        for Passage { range, headings } in passages {
            first_line += text[counted_to..range.start].matches('\n').count();
            counted_to = range.start;
            let mut terms = std::mem::take(&mut only_in_first) + &names;
            terms += &self.analyzer.terms(&headings);
            terms += &self.analyzer.terms(&text[range.clone()]);
            self.terms.push(terms);
            let headings = append(&mut self.texts, headings.as_bytes());
            self.passages.push(PassageRecord { entry: self.entries.len(), first_line, range, headings });
        }
    }

    fn finish(self) -> io::Result<Bytes> {
        let files_digest = hex::encode(ring::digest::digest(&ring::digest::SHA256, &self.files));
        let catalog = Catalog { entries: self.entries, files_digest };
        index::encode(&catalog, &self.passages, &postings(self.terms), &self.texts, &self.files)
    }
}

/// A query's BM25 score is the sum of its terms' scores. So the library scores every term of every
/// passage now, and a search only adds.
fn postings(terms_by_passage: Vec<String>) -> Vec<Posting> {
    let term_count: usize = terms_by_passage.iter().map(|terms| terms.matches(' ').count()).sum();
    let average_length = term_count as f32 / terms_by_passage.len().max(1) as f32;
    let embedder = EmbedderBuilder::<u64, Analyzed>::with_avgdl(average_length).build();
    let (mut scorer, mut postings) = (Scorer::<u32, u64>::new(), Vec::new());
    for (passage, terms) in (0..).zip(terms_by_passage) {
        let Embedding(mut weights) = embedder.embed(&terms);
        weights.sort_unstable_by_key(|weight| weight.index);
        weights.dedup_by_key(|weight| weight.index);
        weights.shrink_to_fit();
        postings.extend(weights.iter().map(|weight| Posting { term: weight.index, passage, score: 0.0 }));
        scorer.upsert(&passage, Embedding(weights));
    }
    let mut query = Embedding(vec![TokenEmbedding { index: 0, value: 1.0 }]);
    for posting in &mut postings {
        query.0[0].index = posting.term;
        posting.score = scorer.score(&posting.passage, &query).unwrap_or_default();
    }
    postings.sort_unstable_by_key(|posting| (posting.term, posting.passage));
    postings
}

fn append(to: &mut Vec<u8>, bytes: &[u8]) -> Range<usize> {
    to.extend_from_slice(bytes);
    to.len() - bytes.len()..to.len()
}
