//! Answers that must be right, on any machine and with nothing installed.

use std::io::{Cursor, Read, Write};

use super::*;

async fn assert_outputs(workspace: &Workspace, cases: &[(&str, &str)]) {
    for (script, expected) in cases {
        assert_eq!(workspace.output(script).await.trim_end(), *expected, "{script}");
    }
}

#[tokio::test]
async fn bc_is_exact() {
    let cases = [
        ("echo '19.99*3' | bc", "59.97"),
        ("if (( $(echo '99.5 > 80' | bc -l) )); then echo above; fi", "above"),
        ("echo '2^100' | bc", "1267650600228229401496703205376"),
        ("echo 'obase=16; 255' | bc", "FF"),
        (
            "echo 'scale=30; 4*a(1); e(1); l(10)' | bc -l | cut -c1-22",
            "3.14159265358979323846\n2.71828182845904523536\n2.30258509299404568401",
        ),
        ("seq 50000 | paste -sd+ | bc", "1250025000"),
    ];
    assert_outputs(&Workspace::new().await, &cases).await;
}

#[tokio::test]
async fn date_counts_in_calendar_units_and_knows_zones_and_the_calls_time() {
    let cases = [
        ("date -d '2026-01-15 + 12 months' +%F", "2027-01-15"),
        ("date -d '2026-03-15 +30 days' +%F", "2026-04-14"),
        ("TZ=Asia/Tokyo date '+%F %H %Z'", "2026-03-15 21 JST"),
        ("date -d yesterday +%F", "2026-03-14"),
    ];
    assert_outputs(&Workspace::new().await, &cases).await;
}

#[tokio::test]
async fn sed_reads_choices_and_classes_only_in_patterns() {
    let cases = [
        ("echo x | sed 's/x/(y|yes)/'", "(y|yes)"),
        ("echo yes | sed -E 's/(y|yes)/&(y|yes)/'", "yes(y|yes)"),
        (r"echo yes | sed 's/\(y\|yes\)/x/'", "x"),
        ("echo '(y|yes)' | sed 's/(y|yes)/x/'", "x"),
        ("echo é/ | sed 's/[/[:alpha:]]*/[:alpha:]/'", "[:alpha:]"),
        ("echo pal | sed 'y/[:alpha:]/123456329/'", "534"),
        (r"echo é | sed '\,^[[:alpha:]],c [:alpha:] (y|yes)'", "[:alpha:] (y|yes)"),
        (r"echo x | sed -E -e 'a\' -e 's/(y|yes)/z/'", "x\ns/(y|yes)/z/"),
        ("echo yes | sed --regexp-extended --expression='s,(y|yes),x,'", "x"),
        ("echo yes | sed -nEe's/(y|yes)/x/p'", "x"),
        ("echo x > 's,(y|yes),,'; sed -E p 's,(y|yes),,'", "x\nx"),
    ];
    assert_outputs(&Workspace::new().await, &cases).await;
}

#[tokio::test]
async fn long_inputs_are_not_cut() {
    let cases = [
        ("seq 3200 > a; grep -vx 17 a > b; diff a b; echo $?", "17d16\n< 17\n1"),
        ("echo {1..15000} | wc -w", "15000"),
        ("bash -c 'printf \"%s\\n\" x{00001..15000}' | sed -n '1p;10001p;$p'", "x00001\nx10001\nx15000"),
        ("seq 150000 | tail -1", "150000"),
        ("seq 12000 > n; t=0; while read -r n; do t=$((t + n)); done < n; echo $t", "72006000"),
        ("awk 'BEGIN { for (i = 0; i < 50000; i++) a[i]; for (k in a) n++; print n }'", "50000"),
    ];
    assert_outputs(&Workspace::new().await, &cases).await;
}

#[tokio::test]
async fn expansions_are_right_inside_arithmetic_and_each_other() {
    let cases = [
        ("p=1,250; echo $(( ${p//,/} + ${p:0:1} ))", "1251"),
        ("x='5% 6%'; y=!; echo ${x//%/${y}}", "5! 6!"),
        ("a=(x y); b=(\"${!a[@]}\"); echo ${#b[@]}", "2"),
        ("printf '%.2f' 2.675", "2.67"),
    ];
    assert_outputs(&Workspace::new().await, &cases).await;
}

#[tokio::test]
async fn a_number_that_bash_would_read_differently_is_read_as_decimal_with_a_warning() {
    let by_name = [
        "echo $((x))",
        "echo $[x]",
        "((y = x)); echo $y",
        "((x++)); echo $((x - 1))",
        "let 'y = x'; echo $y",
        "for ((y = 0; y < x; y++)); do :; done; echo $y",
        "[[ x -eq 10 ]] && echo 10",
        "a=({0..11}); echo ${a[x]}",
        "a=({0..11}); echo ${a[@]:x:1}",
        "a[x]=set; echo ${!a[@]}",
        "a=([x]=set); echo ${!a[@]}",
        "a=(\"$x\"); echo $((a[0]))",
        "s=012345678910; echo ${s:x}",
        "declare -i y; y=x; echo $y",
        "name=x; echo $((name))",
        "name=x; echo $(($name))",
        "f() { local -n y=$1; echo $((y)); }; f x",
        "export x; bash -c 'x=$((x + 0)); echo $x'",
        "cat <<E\n$((x))\nE\n:",
    ];
    let expanded = [
        "echo $(($x))",
        "f() { echo $(($1)); }; f \"$x\"",
        "echo $((${x:-0}))",
        "echo $((${x/a/b}))",
        "echo $(($(echo \"$x\")))",
        "[[ $x -eq 10 ]] && echo 10",
        "[[ $(echo \"$x\") -eq 10 ]] && echo 10",
        "[ \"$x\" -eq 10 ] && echo 10",
        "let y=$x; echo $y",
        "a=({0..11}); echo ${a[$x]}",
    ];
    let workspace = Workspace::new().await;
    let with_zero = by_name.iter().map(|script| ("010", script, "leading zero"));
    let with_return = by_name.iter().chain(&expanded).map(|script| (r"$'10\r'", script, "Windows line end"));
    for (value, script, warning) in with_zero.chain(with_return) {
        let Outcome { stdout, stderr, .. } =
            workspace.run(&format!("x={value}; {{ {script}; }} 2>/dev/null")).await;
        assert_eq!(
            (text(&stdout).as_str(), text(&stderr).matches(warning).count()),
            ("10\n", 1),
            "{value}: {script}"
        );
        assert_eq!(workspace.output(&format!("x=$(echo 10); {script}")).await, "10\n", "{script}");
    }
}

#[tokio::test]
async fn a_command_inside_arithmetic_keeps_its_quotes() {
    let script = r#"x=99.5; if (( $(echo "$x > 80" | bc -l) )); then echo above; fi; ls"#;
    assert_eq!(Workspace::new().await.output(script).await, "above\n");
}

#[tokio::test]
async fn a_script_is_rewritten_however_it_is_started() {
    let workspace = Workspace::new().await;
    // Unless this is rewritten, bashkit takes the expansion to be empty and prints 3.
    workspace.write("bin/add", b"#!/bin/bash\np=1,5; echo $((1 + ${p//,/} + 2))\n").await;
    workspace.output("chmod +x bin/add; ln -s bin/add link").await;
    for script in [
        "bin/add",
        "./link",
        "PATH=$PWD/bin:$PATH; add",
        "PATH=bin add",
        "program=bin/add; $program",
        "run() { \"$@\"; }; run bin/add",
        "\"$(echo bin)/add\" > \"$(echo out)\"; cat out",
        "for i in 1 2; do echo $i; done | bin/add | bin/add",
        "echo a b | xargs -n1 bin/add | uniq",
        "find bin -type f -exec {} \\; -exec bin/add {} + | uniq",
        "env A=1 bin/add",
        "timeout 100 bin/add",
        "nice -n 5 nohup bin/add",
        "exec bin/add",
        "awk 'BEGIN { system(\"bin/add\") }'",
        "bash -euo pipefail bin/add",
        "/bin/bash bin/add",
        "/usr/bin/env bash -o errexit -c \"$(cat bin/add)\"",
        "cat bin/add | bash",
        "sh < bin/add",
        "bash <(cat bin/add)",
        "source <(cat bin/add)",
        "shopt -s expand_aliases; alias total=\"$(tail -1 bin/add)\"\ntotal",
    ] {
        assert_eq!(workspace.output(script).await, "18\n", "{script}");
    }
    assert_eq!(workspace.output("bin/add; cp bin/add copy; grep -c eval copy || :").await, "18\n0\n");
}

#[tokio::test]
async fn xargs_fails_if_any_of_its_commands_does() {
    assert_eq!(Workspace::new().await.output("echo 1 2 | xargs -n1 test 2 =; echo $?").await, "123\n");
}

#[tokio::test]
async fn jq_deletes_the_items_that_were_named_and_keeps_the_order_of_the_rest() {
    let script = "jq -nc '([1, 2, 3, 4] | del(.[0, 2])), ({a: 1, b: 2, c: 3} | del(.a))'";
    assert_eq!(Workspace::new().await.output(script).await, "[2,4]\n{\"b\":2,\"c\":3}\n");
}

#[tokio::test]
async fn awk_gives_every_match_of_a_result_over_ten_megabytes() {
    let workspace = Workspace::new().await;
    let padding = "x".repeat(2_000);
    let log: String =
        (1..=8_000).map(|n| format!("{n} {} {padding}\n", if n % 4 == 0 { 404 } else { 200 })).collect();
    workspace.write("log", log.as_bytes()).await;
    let cases = [("awk '$2==200' log | wc -l", "6000"), ("awk 'NR != $1' log | wc -l", "0")];
    assert_outputs(&workspace, &cases).await;
    let stateful = workspace.run("awk '{ n++; print }' log 2>/dev/null | wc -l").await;
    assert!(matches!(stateful.ending, Err(Stopped::Limit(_))), "{:?}", stateful.ending);
}

#[tokio::test]
async fn text_in_another_encoding_keeps_its_bytes_or_is_refused() {
    let workspace = Workspace::new().await;
    workspace.write("f", b"Zo\xEB;2\nJos\xE9;1\n").await;
    assert_eq!(workspace.run("sort f | sed 's/;/,/'").await.stdout, b"Jos\xE9,1\nZo\xEB,2\n");
    assert_eq!(workspace.output("iconv -f cp1252 -t utf-8 f").await, "Zoë;2\nJosé;1\n");
    let through_variable = workspace.run("while read -r line; do echo \"$line\"; done < f > g").await;
    assert!(through_variable.ending.unwrap_err().to_string().contains("not UTF-8"));
}

#[tokio::test]
async fn zip_and_unzip_use_the_real_format_and_stay_in_their_folder() {
    let workspace = Workspace::new().await;
    workspace.output("mkdir -p d/e; echo one > d/e/f; zip -qr out.zip d").await;
    let packed = workspace.files.read_file(Path::new("/workspace/out.zip")).await.unwrap();
    let mut content = String::new();
    zip::ZipArchive::new(Cursor::new(packed))
        .unwrap()
        .by_name("d/e/f")
        .unwrap()
        .read_to_string(&mut content)
        .unwrap();
    assert_eq!(content, "one\n");

    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    writer.start_file("../../up.txt", zip::write::SimpleFileOptions::default()).unwrap();
    writer.write_all(b"two").unwrap();
    workspace.write("in.zip", &writer.finish().unwrap().into_inner()).await;
    assert_eq!(workspace.output("unzip -q in.zip -d x; cat x/up.txt; echo 3 | gzip | zcat").await, "two3\n");
}

#[tokio::test]
async fn an_archive_in_bashkits_own_format_still_opens() {
    let workspace = Workspace::new().await;
    let mut released = bashkit::Bash::builder().fs(workspace.files.clone()).cwd(HOME).build();
    released.exec("echo kept > f; zip old.zip f; rm f").await.unwrap();
    let packed = workspace.files.read_file(Path::new("/workspace/old.zip")).await.unwrap();
    assert!(packed.starts_with(b"BKZIP"));
    assert!(workspace.output("unzip old.zip; cat f").await.ends_with("kept\n"));
}

#[tokio::test]
async fn python_shares_the_files_and_knows_time_zones() {
    let script = "echo 19.99 > price; python3 - <<'PY'
from datetime import datetime, UTC
from decimal import Decimal
from zoneinfo import ZoneInfo, available_timezones
open('total', 'w').write(str(Decimal(open('price').read()) * 3))
print(datetime(2026, 7, 1, 12, tzinfo=UTC).astimezone(ZoneInfo('America/New_York')), 'Asia/Tokyo' in available_timezones())
PY
cat total";
    assert_eq!(Workspace::new().await.output(script).await, "2026-07-01 08:00:00-04:00 True\n59.97");
}

#[tokio::test]
async fn what_a_real_machine_would_have_done_is_reported_past_a_redirection() {
    let workspace = Workspace::new().await;
    for (script, warning) in [
        ("perl -e 1 2>/dev/null | wc -l", "use python3"),
        ("echo 1 | xargs perl 2>/dev/null", "use python3"),
        ("find . -exec perl {} + 2>/dev/null", "use python3"),
        ("diff --ed a b 2>/dev/null | wc -l", "--ed"),
        ("x=$(TZ=Tokyo date 2>/dev/null)", "unknown time zone"),
        ("python3 -c 'import pandas' 2>/dev/null", "standard library"),
        ("TZ=Asia/Tokyo python3 -c pass", "TZ is ignored"),
    ] {
        let stderr = text(&workspace.run(script).await.stderr);
        assert_eq!(stderr.matches(warning).count(), 1, "{script}: {stderr}");
    }
}

#[tokio::test]
#[ignore = "a benchmark"]
async fn bench_totals_in_python_and_in_a_read_loop() {
    let python = |rows: &str, price: &str| {
        format!(
            "python3 -c 'import csv, decimal, sys; print(sum(decimal.Decimal({price}) for row in {rows}))' < sales.csv"
        )
    };
    let reader = python("csv.reader(sys.stdin) if row[0] != \"id\"", "row[5]");
    let dict_reader = python("csv.DictReader(sys.stdin)", "row[\"price\"]");
    let read_loop =
        "t=0; while IFS=, read -r id _ _ _ n _; do [ $id = id ] || t=$((t + n)); done < sales.csv; echo $t";
    let workspace = Workspace::new().await;
    for (name, script, sizes) in [
        ("csv.reader", reader.as_str(), [50_000, 200_000]),
        ("csv.DictReader", dict_reader.as_str(), [50_000, 200_000]),
        ("while read", read_loop, [6_000, 24_000]),
    ] {
        for rows in sizes {
            workspace.write("sales.csv", data::sales(rows).as_bytes()).await;
            let began = std::time::Instant::now();
            let total = workspace.output(script).await;
            println!("{name}: {rows} rows in {:.2?}, total {}", began.elapsed(), total.trim());
        }
    }
}
