//! The checks and guards change nothing about what an ordinary program means.

use boa_engine::{Context, Source};
use proptest::prelude::*;

use super::*;

/// What Boa makes of a function's body with nothing of ours in the way.
fn unguarded(body: &str) -> String {
    let mut context = Context::default();
    let source = format!("JSON.stringify([(function () {{{body}\n}})()])");
    let outcome = context.eval(Source::from_bytes(&source)).unwrap_or_else(|error| panic!("{body}: {error}"));
    outcome.as_string().unwrap().to_std_string_lossy()
}

fn guarded(body: &str) -> Result<String, String> {
    run(&format!("return JSON.stringify([(function () {{{body}\n}})()])"))
}

fn assert_unchanged(bodies: impl IntoIterator<Item = String>) {
    let _alone = alone();
    let outcomes = bodies.into_iter().map(|body| (guarded(&body), unguarded(&body), body));
    let wrong: Vec<_> = outcomes
        .filter(|(ours, boas, _)| ours.as_ref() != Ok(boas))
        .map(|(ours, boas, body)| format!("{body}\n  gave {ours:?}\n  and not {boas}"))
        .collect();
    assert!(wrong.is_empty(), "{}", wrong[..wrong.len().min(8)].join("\n"));
}

#[test]
fn every_kind_of_expression_keeps_its_meaning_wherever_a_check_goes() {
    let expressions = r#"this === undefined ## n ## 1.5e3 ## 'é😀\n' ## "a;;b" ## /[/]+;;/g ## [1, , ...a] ## ({ n, ...o })
        ## function () { return 1 }.call() ## (x => x + 1)(2) ## (async x => x).length ## (function* () { yield 1 })().next().value
        ## new (class { x = n + 1; #y = 2; get y() { return this.#y } static { } })().y ## `a${n}b${`c${n + 1}`}` ## `plain`
        ## o.f() ## o['f']() ## o.g.length ## new Array(2).length ## new Map().size ## typeof new Map ## o?.f() ## o.none?.x.y
        ## o?.['v'] ## String.raw`a\n${n}` ## o.tag`x` ## -n ## !n ## typeof none ## void 0 ## n++ ## --n ## n * 2 ## n ** 2
        ## (n, 4) ## (n ? 1 : 2) ## a.map((x, i = n + 1) => ({ x, i })).length ## a /* ;; */ [0] ## a[a[0] /* ] */ ] ## -a[0]++ ## o.f?.() ## [o][0]?.f() ## o.f().toString()[0] ## (await_ => a[1])(0) ## null ## true ## delete o.q"#;
    let loose = "n = 5 ## n += 2 ## n ? 1 : 2 ## n && 0 ## null ?? n ## n > 1 ## 'v' in o ## [n] = a ## x => x ## (x, y) => a[x] ## async (x) => o.f() ## o.f() ? a[0] : a[1] ## [o][0].v = a[0] ## async () => {} ## class {}";
    let prelude = "let n = 3, a = [1, 2], o = { v: 7, f() { return this.v }, g: 'gg', tag() { return this.v } }, r = [];\n";
    let anywhere = |e: &str| {
        format!(
            "{prelude}const type = v => typeof v == 'function' ? 'f' : v;
             r.push(type((() => {e})()), type(((p = {e}) => p)()), `${{type({e})}}`, {{ ...{e} }});
             for (const k in {e}) r.push(k);
             for (;;) {{ const v = {e}; if ({e}) r.push(1); 0, {e}; r.push(type(v)); break }}
             while ({e}) {{ r.push(2); break }}
             for (let i = 0; ; {e}) if (i++) break;
             return [r, n]"
        )
    };
    let operand =
        |e: &str| format!("{prelude}let s = 'é'; s += {e}; return [s, 'x' + {e} + 1, `${{{e}}}`, n]");
    let each = |list: &'static str| list.split("##").map(str::trim);
    assert_unchanged(
        each(expressions).chain(each(loose)).map(anywhere).chain(each(expressions).map(operand)),
    );
}

#[test]
fn the_guarded_library_gives_what_the_unguarded_one_does() {
    let expressions = r#"[3, 20, 100, undefined, 'a'].sort() ## [1, [2, [3, [4]]], , 5].flat() ## [1, [2, [3]]].flat(Infinity)
        ## [1, 2].flatMap((x, i) => [x, [i]]) ## [1, null, [2, 3], undefined].join('-') ## String([1, [2]]) ## [1].concat([2], 3, 'ab')
        ## Array.from({ length: 3 }, (_, i) => i) ## Array.from(new Set('aab')) ## Math.max.apply(null, [1, 5]) ## [NaN].includes(NaN)
        ## (function () { return [].slice.call(arguments, 1) })(1, 2) ## 'ab'.repeat(2.9) ## '5'.padStart(3, '0') ## 'a'.concat(1, [2])
        ## 'a,b,c'.split(',', 2) ## ',a,,'.split(',') ## ''.split(',') ## ''.split('') ## 'a--b'.split('--') ## 'ab'.replaceAll('', '-') ## 'aaa'.replaceAll('aa', '$&$`') ## ['abab'.indexOf('b', 2), 'ab'.indexOf('', 9), 'ab'.indexOf('c'), 'ab'.indexOf('a', -3)] ## 'a/b'.replaceAll(/\//g, '_') ## 'abc'.split('') ## 'abc'.split() ## 'a1b22c'.split(/(\d)+/) ## 'abc'.split(/(?:)/) ## ''.split(/x*/)
        ## 'abc'.replace('b', "[$&|$`|$'|$$|$1|$]") ## 'a-b'.replace(/(\w)-(x)?(\w)/, '$3$2$1$01$10$4$0') ## 'aaa'.replaceAll('a', (m, i) => i)
        ## '2027-01'.replace(/(?<y>\d+)-(?<m>\d+)/, '$<m>/$<y>$<z>$<') ## [...'a1b2'.matchAll(/[a-z](\d)/g)].map(m => [m[1], m.index])
        ## 'é😀x'.match(/./g).length ## 'é😀x'.match(/./gu) ## '😀x'.search(/x/) ## /[\uD800-\uDBFF][\uDC00-\uDFFF]/.test('😀')
        ## 'a😀b'.replace(/[\u0080-\uFFFF]/g, '') ## /\u{1F600}\uD83D\uDE00/u.test('😀😀') ## 'Éa1'.match(/\p{L}+/u) ## /(?<a>.)\k<a>/.exec('xyy').groups
        ## /(b)/d.exec('ab').indices ## 'a\r\nb'.match(/^.$/gm) ## /a{,2}}/.test('a{,2}}') ## /[^][\w-.\]]/.exec('\n-') ## /\101\cJ\x41\//.test('A\nA/')
        ## '1234567'.replace(/\B(?=(\d{3})+(?!\d))/g, ',') ## '$12 $3'.match(/(?<=\$\s*)\d+/g) ## /[\w--[a-c]]+/v.exec('abde') ## /(a)?\1b/.test('b')
        ## (r => [r.test('aab'), r.lastIndex, r.test('aab'), r.test('aab'), r.lastIndex])(/a/y) ## new RegExp('a\n/', 'i').test('A\n/')
        ## JSON.parse('{"b":1,"a":[1.5,"\\u00e9",null],"__proto__":2,"3":0}') ## JSON.parse('[1,{"a":2}]', (k, v) => v === 1 ? undefined : v === 2 ? k : v)
        ## JSON.stringify({ a: [1, { b: new Date(0) }], c: undefined }, null, 2) ## JSON.stringify({ a: 1, b: { a: 2, c: 3 } }, ['b', 'a'])
        ## JSON.stringify({ a: 1 }, (k, v) => k ? v + 1 : v) ## JSON.stringify({ toJSON: () => JSON.stringify([1]) }) ## JSON.stringify(undefined)
        ## Object.entries(Object.groupBy([1, 2, 3], x => x % 2)) ## [1, 2].values().map(x => x * 2).toArray() ## [] instanceof Array"#;
    assert_unchanged(expressions.split("##").map(|expression| format!("return {}", expression.trim())));
}

fn patterns() -> impl Strategy<Value = String> {
    let atoms = r"a b A é 😀 . \d \w \W \s \. [ab] [^a] [a-c\d] [\s-] (a) (?:ab|a) (b|c)";
    let atom = proptest::sample::select(atoms.split(' ').collect::<Vec<_>>());
    let count = proptest::sample::select(vec!["", "", "*", "+", "?", "*?", "+?", "{2}", "{1,2}"]);
    let assertion =
        proptest::sample::select(vec!["^", "$", r"\b", r"\B", "(?=a)", "(?!b)", "(?<=a)", "(?<!b)", "|"]);
    let piece = prop_oneof![3 => (atom, count).prop_map(|(atom, count)| format!("{atom}{count}")), 1 => assertion.prop_map(str::to_owned)];
    proptest::collection::vec(piece, 1..5).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 8, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0, ..ProptestConfig::default() })]

    #[test]
    fn regular_expressions_match_as_boas_own_do(cases in proptest::collection::vec((patterns(), "i?m?s?u", "[abcAé😀1 .\n-]{0,12}"), 25)) {
        let case = |(pattern, flags, text): &(String, String, String)| {
            format!("((r, t) => [r.source, t, [...t.matchAll(r)].map(m => [m.index, ...m]), t.split(r)])(/{pattern}/g{flags}, {text:?})")
        };
        assert_unchanged([format!("return [{}]", cases.iter().map(case).collect::<Vec<_>>().join(",\n"))]);
    }
}

#[test]
fn results_are_parsed_and_what_is_returned_is_written_whole() {
    let cases = [
        (r#"return (await tools.echo({ text: '{"b":[1],"a":2}' }))"#, r#"{"b":[1],"a":2}"#),
        ("return typeof await tools['a__b/c']({ text: 'not JSON' })", "string"),
        (
            "return await tools.echo({ text: '[9007199254740993,9007199254740991]' })",
            r#"["9007199254740993",9007199254740991]"#,
        ),
        (
            "return await tools.echo({ text: '[18446744073709551617,-9223372036854775809]' })",
            r#"["18446744073709551617","-9223372036854775809"]"#,
        ),
        (
            r#"return await tools.echo({ text: '["é\\" 18446744073709551617",0.50000000000000000000,1e20]' })"#,
            r#"["é\" 18446744073709551617",0.5,100000000000000000000]"#,
        ),
        ("return await tools.echo({ text: '{18446744073709551617 :1}' })", "{18446744073709551617 :1}"),
        ("return await tools.echo({ text: '[018446744073709551617]' })", "[018446744073709551617]"),
        (
            "return { s: new Set([1]), m: new Map([['a', 1]]), e: new TypeError('x') }",
            r#"{"s":[1],"m":[["a",1]],"e":"TypeError: x"}"#,
        ),
        ("try { await tools.broken({ text: 'no' }) } catch (e) { return e.message }", "broken failed: no"),
        (
            r"return [/a\/b/.source, new RegExp('/').source, new RegExp(/\\\//.source).test('\\/')].join()",
            r"a\/b,\/,true",
        ),
        ("return 'a line\\n'.repeat(5e4).split('\\n').length", "50001"),
        ("let n = 0; for (let i = 0; i < 30; i++) n += 'x'.repeat(1e6).length; return n", "30000000"),
        ("return ['é😀'.repeat(2), 'é'.repeat(2), 'a'.repeat(), ''.repeat(1e15)].join()", "é😀é😀,éé,,"),
        ("return [1, 2].toLocaleString('en-US')", "1,2"),
        ("console.log('x'); await tools.echo()", "The program ended without returning a value."),
        ("return 'a' + await tools.echo({ text: 'b' }) + `${await tools.echo({ text: 'c' })}` // end", "abc"),
        (
            "const f = async x => await x; let n = 0; for await (const x of [f(1), f(2)]) n += x; return n",
            "3",
        ),
        ("for (x of [1]) y = x\r\nreturn ['abcdef'.substr(-4, 2), 'abc'.substr(1), y]", r#"["cd","bc",1]"#),
        (
            "let s = ''; for (let i = 0; i < 5000; i++) s += `line ${i}\\n`; return s.split(/\\n/).length",
            "5001",
        ),
    ];
    assert_all(&cases, Limits::default(), |outcome, expected| outcome.as_deref() == Ok(expected));
}

#[test]
fn an_error_names_its_cause_and_its_line() {
    let cases = [
        ("const a = 1;\nconst b = ;", "line 2"),
        ("const a = 1 + 1;\n\nnull.x", "(line 3)"),
        ("await 1;\nthrow new RangeError('mine')", "Uncaught RangeError: mine (line 2)"),
        (
            "await 1;\nawait tools.broken({ text: 'HTTP 500' })",
            "Uncaught Error: broken failed: HTTP 500 (line 2)",
        ),
        ("'a'.repeat(-1)", "RangeError"),
        ("throw { code: 5 }", r#"Uncaught {"code":5}"#),
        ("await tools.echo('text')", "The input of echo must be an object"),
        ("return [tools.echo({})]", "`await` it"),
        ("const a = {}; a.a = a; return a", "TypeError"),
        ("await new Promise(() => {})", "nothing can settle"),
    ];
    assert_all_fail(&cases, Limits::default());
}
