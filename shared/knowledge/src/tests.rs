use bytes::Bytes;
use proptest::prelude::*;

use crate::{Excerpt, Index, build, front_matter, passages};

const LEAVE: &str = "---\ntitle: Time off\nurl: https://wiki.example.com/leave?a=1#top\ntags: [vacation]\n---\n\n\
    # Leave\n\n## Holidays\n\nEveryone has 28 days.\n\n## Sick days\n\nTell your manager at the café.\n";

/// Stands in for the reader of documents, which this crate does not link.
fn read_document(bytes: &[u8]) -> Result<String, String> {
    match bytes.strip_prefix(b"%PDF-") {
        Some(b"scan") => Err("it is scanned".into()),
        Some(text) => Ok(String::from_utf8_lossy(text).into_owned()),
        None => Ok(encoding_rs::WINDOWS_1252.decode(bytes).0.into_owned()),
    }
}

fn built<B: AsRef<[u8]>>(files: &[(&str, B)]) -> Bytes {
    let owned = |(path, bytes): &(&str, B)| (path.to_string(), Bytes::copy_from_slice(bytes.as_ref()));
    build(&files.iter().map(owned).collect::<Vec<_>>(), read_document).unwrap()
}

fn index<B: AsRef<[u8]>>(files: &[(&str, B)]) -> Index {
    Index::from_bytes(built(files)).unwrap()
}

fn paths<'a>(index: &'a Index, query: &str) -> Vec<&'a str> {
    index.search(query, 6).unwrap().hits.iter().map(|hit| hit.entry.path.as_str()).collect()
}

fn best(index: &Index, query: &str) -> Excerpt {
    index.search(query, 1).unwrap().hits.remove(0).excerpts.remove(0)
}

#[test]
fn a_hit_has_its_passage_its_place_and_its_documents_address() {
    let index = index(&[("hr/leave.md", LEAVE), ("other.md", "Days are long.")]);
    let found = index.search("Who do I tell on a sick day?", 1).unwrap();
    let [hit] = &found.hits[..] else { panic!("{:?}", found.hits) };
    let excerpt = &hit.excerpts[0];
    assert_eq!(excerpt.text, "## Sick days\n\nTell your manager at the café.");
    assert_eq!((excerpt.headings.as_str(), &excerpt.lines), ("Leave > Sick days", &(13..=15)));
    assert_eq!(hit.entry.url.as_deref(), Some("https://wiki.example.com/leave?a=1#top"));
    assert_eq!((hit.entry.title.as_deref(), found.matching_files), (Some("Time off"), 2));
    for by_name in ["vacation", "hr", "time"] {
        assert_eq!(paths(&index, by_name)[0], "hr/leave.md");
    }
    for nothing in ["", "the of", "zebra", "wiki"] {
        assert!(paths(&index, nothing).is_empty(), "{nothing}");
    }
}

#[test]
fn a_file_is_found_by_all_of_its_path_but_the_extension() {
    let index = index(&[("v1.2/README", "Hello."), ("v1.2/guide.txt", "Hello.")]);
    assert_eq!(paths(&index, "readme"), ["v1.2/README"]);
    assert_eq!(paths(&index, "guide"), ["v1.2/guide.txt"]);
    assert!(paths(&index, "txt").is_empty());
}

#[test]
fn a_rare_word_outranks_a_common_one_and_a_long_document_gives_two_passages() {
    let long = "# Deploy\nDeploy it.\n".repeat(10);
    let index = index(&[("a.md", long.as_str()), ("b.md", "How to deploy."), ("c.md", "Rolling back.")]);
    assert_eq!(paths(&index, "deploys rolled"), ["c.md", "a.md", "b.md"]);
    assert_eq!(index.search("deploy", 1).unwrap().hits[0].excerpts.len(), 2);
}

#[test]
fn a_document_is_the_same_however_it_was_saved() {
    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
    }
    let ways: [fn(&str) -> Vec<u8>; 6] = [
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replace('\n', "\r").into(),
        |text| utf16(&text.replace('\n', "\r\n"), u16::to_le_bytes),
        |text| utf16(text, u16::to_be_bytes),
        |text| encoding_rs::WINDOWS_1252.encode(text).0.into(),
    ];
    for save in ways {
        assert!(built(&[("leave.md", save(LEAVE))]) == built(&[("leave.md", LEAVE)]));
    }
}

#[test]
fn front_matter_is_read_as_people_and_exporters_write_it() {
    for front in [
        "---\nurl: https://a.example/x\n---",
        "\n---  \nURL : \"https://a.example/x\" # the source\n...",
        "---\ntitle: Leave: a guide\nbroken: [\nurl: 'https://a.example/x'\n---",
        "---\n# Exported\nurl: >-\n  https://a.example/x\nauthor:\n  url: https://b.example\n---",
        "---\nurl:\n  https://a.example/x\n---",
        "---\nurl:\u{a0}https://a.example/x\n---",
        "+++\nurl = \"https://a.example/x\"\n+++",
    ] {
        let text = format!("{front}\nBody");
        let read = front_matter::read(&text);
        assert_eq!(
            (read.url.as_deref(), &text[read.end..]),
            (Some("https://a.example/x"), "Body"),
            "{front}"
        );
    }
    assert_eq!(
        front_matter::read("---\ntitle: Leave: a guide\nurl:\n---\n").title.unwrap(),
        "Leave: a guide"
    );
    assert_eq!(front_matter::read("---\nurl:\n---\n").url, None);
    for prose in
        ["---\nA rule, and then prose.\n---\nMore.", "---\n# A heading\n---\n", "---\nurl: never closed"]
    {
        assert_eq!(front_matter::read(prose), Default::default());
    }
}

#[test]
fn words_are_found_in_any_case_accent_or_script() {
    let texts = [
        ("a.txt", "Le cafe\u{301} est ferme\u{301}."),
        ("b.txt", "有給休暇は年に二十日です。"),
        ("c.txt", "Отпуск составляет 28 дней."),
        ("d.txt", "The of\u{fb01}ce has reim\u{ad}bursement."),
        ("e.txt", "Set allow_users after ERR-1042."),
        ("f.txt", "Ask IT."),
        ("g.txt", "It is what it is. 有効な給与"),
    ];
    let index = index(&texts);
    for (query, path) in [
        ("CAFÉ", "a.txt"),
        ("ferme", "a.txt"),
        ("有給", "b.txt"),
        ("отпуск", "c.txt"),
        ("offices", "d.txt"),
        ("reimbursed", "d.txt"),
        ("err 1042", "e.txt"),
        ("allow_users", "e.txt"),
        ("IT", "f.txt"),
    ] {
        assert_eq!(paths(&index, query).first(), Some(&path), "{query}");
    }
}

#[test]
fn other_formats_are_searched_by_their_text_and_stay_as_they_are() {
    let page = "<style>p { colour: red }</style><h1>Parking</h1><p>Use the <b>north</b> gate.</p>";
    let index = index(&[("Cafe\u{301}.pdf", "%PDF-Lunch is at noon."), ("parking.html", page)]);
    let lunch = &index.search("lunch", 1).unwrap().hits[0];
    assert_eq!(
        (lunch.entry.path.as_str(), lunch.excerpts[0].text.as_str()),
        ("Café.pdf", "Lunch is at noon.")
    );
    assert_eq!(index.read_files(lunch.entry.file.clone()).unwrap(), "%PDF-Lunch is at noon.");
    assert_eq!(
        index.converted_text("parking.html").unwrap().unwrap(),
        "# Parking\n\nUse the **north** gate."
    );
    assert_eq!((paths(&index, "gate"), paths(&index, "colour")), (vec!["parking.html"], vec![]));
}

#[test]
fn a_document_without_text_says_why_and_is_found_by_its_name() {
    let nested = "<div>".repeat(1_000);
    let index = index(&[
        ("contract.pdf", "%PDF-scan"),
        ("deep.html", nested.as_str()),
        ("floor plan.png", "\0"),
        ("manual.pdf", "version https://git-lfs.github.com/spec/v1\n"),
        ("notes.rtf", "{\\rtf1 Hello}"),
        ("plan.gdoc", "{}"),
        ("sales.xlsx", ""),
    ]);
    let causes = [
        Some("scanned"),
        Some("nested"),
        None,
        Some("git lfs pull"),
        Some("RTF"),
        Some("Drive"),
        Some("empty"),
    ];
    assert_eq!(index.entries().len(), causes.len());
    for (entry, cause) in index.entries().iter().zip(causes) {
        assert_eq!(entry.unreadable.is_some(), cause.is_some(), "{entry:?}");
        assert!(entry.unreadable.as_deref().unwrap_or_default().contains(cause.unwrap_or_default()));
    }
    assert_eq!(
        (paths(&index, "contracts"), paths(&index, "floor")),
        (vec!["contract.pdf"], vec!["floor plan.png"])
    );
}

#[test]
fn a_comment_in_code_is_no_heading() {
    let index =
        index(&[("a.md", "Setup\n=====\n\n```sh\n# Install\nmake\n```\n"), ("b.py", "# Lint\nruff()\n")]);
    let headings = |query| best(&index, query).headings;
    assert_eq!([headings("make"), headings("ruff")], ["Setup", ""]);
}

#[test]
fn an_index_on_disk_answers_as_one_in_memory_and_a_bad_one_is_refused() {
    let (bytes, dir) = (built(&[("leave.md", LEAVE)]), tempfile::tempdir().unwrap());
    let open = |bytes: &[u8]| {
        std::fs::write(dir.path().join("index"), bytes).unwrap();
        Index::open(&dir.path().join("index"))
    };
    let hits = |index: Index| format!("{:?}", index.search("sick holidays", 6).unwrap().hits);
    assert_eq!(hits(open(&bytes).unwrap()), hits(Index::from_bytes(bytes.clone()).unwrap()));
    for (bad, cause) in [(&bytes[..bytes.len() - 1], "damaged"), (&bytes[1..], "version"), (&[], "version")] {
        assert!(open(bad).err().unwrap().to_string().contains(cause));
    }
}

/// The manual keeps changing, so this asks only for two in three. `scripts/bench knowledge` holds the target.
#[test]
fn most_questions_about_the_manual_find_their_page_in_the_first_three_hits() {
    let repository = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let questions = std::fs::read_to_string(repository.join("tests/bench/questions.tsv")).unwrap();
    let pages = std::fs::read_dir(repository.join("docs")).unwrap().map(|page| page.unwrap());
    let pages = pages.filter_map(|page| {
        Some((page.file_name().into_string().ok()?, std::fs::read(page.path()).ok()?.into()))
    });
    let index = Index::from_bytes(build(&pages.collect::<Vec<_>>(), read_document).unwrap()).unwrap();
    let questions: Vec<_> = questions.lines().filter_map(|line| line.split_once('\t')).collect();
    let is_missed =
        |(question, page): &&(&str, &str)| !paths(&index, question).iter().take(3).any(|path| path == page);
    let missed: Vec<_> =
        questions.iter().filter(is_missed).map(|(question, _)| (question, paths(&index, question))).collect();
    assert!(questions.len() == 30 && missed.len() <= 10, "{missed:#?}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn passages_hold_every_word_once_and_in_order(
        text in "(# |## |> |- |```|---|===|\n|\n\n| |é|語|a{1,900}|url: ){0,30}", is_markdown: bool,
    ) {
        let start = front_matter::read(&text).end;
        let kept: String = passages::split(&text, start, is_markdown).into_iter().map(|it| &text[it.range]).collect();
        let visible = |text: &str| text.split_whitespace().collect::<String>();
        prop_assert_eq!(visible(&kept), visible(&text[start..]));
    }

    #[test]
    fn a_hit_is_the_lines_that_it_names(before in "(# a\r\n|b\n|\n|c{1,700} |é\r){0,20}") {
        let index = index(&[("a.md", format!("{before} needle\nend"))]);
        let hit = best(&index, "needle");
        let file = index.read_files(0..index.files_bytes()).unwrap();
        let lines: Vec<_> = str::from_utf8(&file).unwrap().lines().collect();
        let named = lines[hit.lines.start() - 1..*hit.lines.end()].join("\n");
        prop_assert!(hit.text.contains("needle") && named.contains(&hit.text));
    }
}
