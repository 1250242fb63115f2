//! The index as it is stored: a header, and then its sections one after another.
//!
//! Opening one reads the first three sections. The others are most of its size, and are read a range at
//! a time. Numbers are little-endian.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use bytes::{Buf, BufMut, Bytes};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// Its number must change with the layout, and with the way in which terms are made.
const MAGIC: &[u8] = b"threadline knowledge 1\n";
const SECTIONS: usize = 6;
const HEADER_BYTES: usize = MAGIC.len() + 4 * SECTIONS;
const TERM_BYTES: usize = 16;
const PASSAGE_BYTES: usize = 24;
const POSTING_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub(crate) enum Section {
    /// A [`Catalog`] in JSON.
    Catalog,
    /// Each term's hash and its range of postings, in order of hash.
    Terms,
    /// Each passage's [`PassageRecord`].
    Passages,
    /// For each term, the passages that have it, each with the term's BM25 score there.
    Postings,
    /// The passages' headings, and the texts that were converted from other formats.
    Texts,
    /// The files, as the workspace shows them.
    Files,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Catalog {
    /// In order of path.
    pub(crate) entries: Vec<Entry>,
    pub(crate) files_digest: String,
}

/// One file of the folder.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    /// Inside the folder, with `/`.
    pub path: String,
    /// Its place among the bytes that [`Index::read_files`] gives.
    pub file: Range<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Why only its name can be searched, as a clause such as "it is locked with a password".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<String>,
    /// Its text's place in [`Section::Texts`], when the file is not its own text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) converted: Option<Range<usize>>,
}

pub(crate) struct PassageRecord {
    pub(crate) entry: usize,
    pub(crate) first_line: usize,
    /// In bytes of the entry's text.
    pub(crate) range: Range<usize>,
    /// Their place in [`Section::Texts`].
    pub(crate) headings: Range<usize>,
}

/// A term's score in a passage.
pub(crate) struct Posting {
    pub(crate) term: u64,
    pub(crate) passage: u32,
    pub(crate) score: f32,
}

/// `postings` are in order of term.
pub(crate) fn encode(
    catalog: &Catalog,
    passages: &[PassageRecord],
    postings: &[Posting],
    texts: &[u8],
    files: &[u8],
) -> io::Result<Bytes> {
    let put_numbers = |into: &mut Vec<u8>, numbers: &[usize]| {
        numbers.iter().try_for_each(|number| {
            let number = u32::try_from(*number).map_err(|_| io::Error::other("the index would pass 4 GiB"));
            number.map(|number| into.put_u32_le(number))
        })
    };
    let (mut term_table, mut passage_table, mut posting_table) = (Vec::new(), Vec::new(), Vec::new());
    for of_term in postings.chunk_by(|a, b| a.term == b.term) {
        let start = posting_table.len();
        for posting in of_term {
            posting_table.put_u32_le(posting.passage);
            posting_table.put_f32_le(posting.score);
        }
        term_table.put_u64_le(of_term[0].term);
        put_numbers(&mut term_table, &[start, posting_table.len()])?;
    }
    for PassageRecord { entry, first_line, range, headings } in passages {
        let numbers = [*entry, *first_line, range.start, range.end, headings.start, headings.end];
        put_numbers(&mut passage_table, &numbers)?;
    }
    let catalog = serde_json::to_vec(catalog)?;
    let sections: [&[u8]; SECTIONS] = [&catalog, &term_table, &passage_table, &posting_table, texts, files];
    let mut header = MAGIC.to_vec();
    put_numbers(&mut header, &sections.map(<[u8]>::len))?;
    Ok([&[header.as_slice()][..], &sections[..]].concat().concat().into())
}

enum Storage {
    Memory(Bytes),
    File(Mutex<File>),
}

/// A folder's files and the index of their text. Its methods may block on a local file.
pub struct Index {
    storage: Storage,
    sections: [Range<usize>; SECTIONS],
    catalog: Catalog,
    terms: Bytes,
    passages: Bytes,
}

impl Index {
    /// For what [`build`](crate::build) gave.
    pub fn from_bytes(bytes: Bytes) -> io::Result<Self> {
        let size_bytes = bytes.len();
        Self::new(Storage::Memory(bytes), size_bytes)
    }

    /// For a file that holds what [`build`](crate::build) gave.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let size_bytes = file.metadata()?.len() as usize;
        Self::new(Storage::File(Mutex::new(file)), size_bytes)
    }

    fn new(storage: Storage, size_bytes: usize) -> io::Result<Self> {
        let header = storage.read(0..HEADER_BYTES.min(size_bytes))?;
        let lengths = header.strip_prefix(MAGIC).filter(|_| size_bytes >= HEADER_BYTES);
        let mut lengths = lengths.ok_or_else(|| {
            io::Error::other("the index was not made by this version of Threadline, so deploy again with it")
        })?;
        let mut end = HEADER_BYTES;
        let sections: [_; SECTIONS] = std::array::from_fn(|_| {
            let start = end;
            end += lengths.get_u32_le() as usize;
            start..end
        });
        if end != size_bytes {
            return Err(damaged());
        }
        let whole = |section: Section| storage.read(sections[section as usize].clone());
        let catalog = serde_json::from_slice(&whole(Section::Catalog)?).map_err(|_| damaged())?;
        let (terms, passages) = (whole(Section::Terms)?, whole(Section::Passages)?);
        Ok(Self { storage, sections, catalog, terms, passages })
    }

    /// Every file, in order of path.
    pub fn entries(&self) -> &[Entry] {
        &self.catalog.entries
    }

    /// Differs whenever the bytes of [`Index::read_files`] do.
    pub fn files_digest(&self) -> &str {
        &self.catalog.files_digest
    }

    /// The size of all the files together.
    pub fn files_bytes(&self) -> usize {
        self.sections[Section::Files as usize].len()
    }

    /// A range of all the files laid end to end.
    pub fn read_files(&self, range: Range<usize>) -> io::Result<Bytes> {
        self.read(Section::Files, range)
    }

    /// The text that was made from a web page, a PDF or an Office file. A hit's lines are lines of this.
    pub fn converted_text(&self, path: &str) -> io::Result<Option<String>> {
        let found = self.entries().binary_search_by(|entry| entry.path.as_str().cmp(path));
        let range = found.ok().and_then(|position| self.entries()[position].converted.clone());
        range.map(|range| self.read_text(Section::Texts, range)).transpose()
    }

    pub(crate) fn passage_count(&self) -> usize {
        self.passages.len() / PASSAGE_BYTES
    }

    /// `number` is below [`Index::passage_count`].
    pub(crate) fn passage(&self, number: usize) -> PassageRecord {
        let mut record = &self.passages[number * PASSAGE_BYTES..];
        let mut next = || record.get_u32_le() as usize;
        PassageRecord { entry: next(), first_line: next(), range: next()..next(), headings: next()..next() }
    }

    /// The passages that have this term, each with its score there.
    pub(crate) fn postings(&self, term: u64) -> io::Result<Vec<(usize, f32)>> {
        let (terms, _) = self.terms.as_chunks::<TERM_BYTES>();
        let Ok(position) = terms.binary_search_by_key(&term, |record| record.as_slice().get_u64_le()) else {
            return Ok(Vec::new());
        };
        let mut range = &terms[position][size_of::<u64>()..];
        let postings =
            self.read(Section::Postings, range.get_u32_le() as usize..range.get_u32_le() as usize)?;
        let decode = |mut posting: &[u8]| (posting.get_u32_le() as usize, posting.get_f32_le());
        Ok(postings.as_chunks::<POSTING_BYTES>().0.iter().map(|posting| decode(posting)).collect())
    }

    pub(crate) fn read_text(&self, section: Section, range: Range<usize>) -> io::Result<String> {
        String::from_utf8(self.read(section, range)?.into()).map_err(|_| damaged())
    }

    fn read(&self, section: Section, range: Range<usize>) -> io::Result<Bytes> {
        let section = &self.sections[section as usize];
        if range.start > range.end || range.end > section.len() {
            return Err(damaged());
        }
        self.storage.read(section.start + range.start..section.start + range.end)
    }
}

impl Storage {
    fn read(&self, range: Range<usize>) -> io::Result<Bytes> {
        match self {
            Self::Memory(bytes) => Ok(bytes.slice(range)),
            Self::File(file) => {
                let (mut file, mut bytes) = (file.lock(), vec![0; range.len()]);
                file.seek(SeekFrom::Start(range.start as u64))?;
                file.read_exact(&mut bytes)?;
                Ok(bytes.into())
            }
        }
    }
}

pub(crate) fn damaged() -> io::Error {
    io::Error::other("the index is damaged, so deploy again")
}
