import json

import pytest

from falconsim.errors import InputError, InputWarning
from falconsim.formats.inference_times import read_inference_times
from falconsim.formats.requests import read_requests
from falconsim.scenario.serving import Pool, TraceColumns
from falconsim.units import MS, NS, US

PLAIN = "arrival_s,prompt_tokens,output_tokens\n"
AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\n"
POOL = Pool.model_validate({"tp": 2})


def mooncake(timestamp, prompt=1200, output=7, **keys):
    return {"timestamp": timestamp, "input_length": prompt, "output_length": output} | keys


def json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def saved(tmp_path, text, name="trace"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


@pytest.mark.parametrize(
    "text",
    [
        PLAIN + "0,1200,7\n1.5,30,1\n",
        PLAIN + "1700000000.25,1200,7\n1700000001.75,30,0",
        '\ufeffRequests\r\nOutput tokens;Arrival (ms);Prompt tokens\r\n7;0;"1,200"\r\n;;\r\n1;1500,0;30\r\n',
        AZURE + "2023-12-31 23:59:59.0000000,1200,7\n2024-01-01 00:00:00.5000000,30,1\n",
        AZURE + "2024-05-10 01:00:00+01:00,1200,7\n2024-05-10T00:00:01.5Z,30,1\n",
        '{"timestamp": 0, "input_length": 1200, "output_length": 7, "hash_ids": [4, 5, 6]}\n\n'
        '{"timestamp": 1500.0, "input_length": 30, "output_length": 1}\n',
        json_lines(mooncake(0.0, chat_id=0), mooncake(1.5, 30, 1, chat_id=1)),
        json_lines(mooncake(1700000000), mooncake(1700000001.5, 30, 1)),
        "Timestamp,Model,Request tokens,Response tokens\n0,a,1200,7\n1,a,0,0\n1,a,9,0\n1.5,b,30,1\n",
        "arrived_at,num_prefill_tokens,num_decode_tokens\n0.0,1200,7\n1.5,30,1\n",
        "input_toks\toutput_toks\tarrival_time_ns\n1200\t7\t0\n30\t1\t1500000000\n",
        "TIMESTAMP,NumImages,ContextTokens,GeneratedTokens\n"
        "2024-10-15T12:00:00.269Z,0,1200,7\n2024-10-15T12:00:01.769Z,2,30,1\n",
    ],
)
def test_every_form_gives_the_same_requests(tmp_path, text):
    assert [each[:3] for each in read_requests(saved(tmp_path, text))] == [(0, 1200, 7), (1500 * MS, 30, 1)]


def test_keys_name_the_columns_and_the_unit(tmp_path):
    columns = TraceColumns(arrival="When", prompt_tokens="in", output_tokens="out")
    path = saved(tmp_path, "When,in,out,note\n7,2,3,x\n")
    assert read_requests(path, time_unit="us", columns=columns)[0][:3] == (7 * US, 2, 3)


def test_a_misspelt_optional_column_is_a_warning(tmp_path):
    with pytest.warns(InputWarning, match="is it `cached_tokens`"):
        read_requests(saved(tmp_path, PLAIN[:-1] + ",cache_tokens\n1,2,3,1\n"))


@pytest.mark.parametrize(("hashes", "size"), [(3, 512), (2, 512), (19, 64), (75, 16), (12, 100)])
def test_the_block_size_follows_from_the_lengths(tmp_path, hashes, size):
    text = json_lines(mooncake(0, hash_ids=list(range(hashes))), mooncake(1, size, hash_ids=[0]))
    assert read_requests(saved(tmp_path, text))[0].block_tokens == size


def test_a_trace_may_be_listed_by_session(tmp_path):
    text = json_lines(mooncake(0, session_id=1), mooncake(9, session_id=1), mooncake(4, session_id=2))
    assert [each.arrival_ps for each in read_requests(saved(tmp_path, text))] == [0, 9 * MS, 4 * MS]


def test_llmservingsims_sessions(tmp_path):
    turn = {"input_toks": 40, "output_toks": 2, "input_tok_ids": list(range(40)), "tool_duration_ns": 9}
    text = json_lines({"session_id": "a", "arrival_time_ns": 5, "sub_requests": [turn, turn]})
    first, second = read_requests(saved(tmp_path, text))
    assert (first.arrival_ps, second.follows, second.delay_ps) == (5 * NS, 0, 9 * NS)
    assert (first.block_tokens, len(first.blocks), first.blocks) == (16, 2, second.blocks)


def test_a_trace_is_cut(tmp_path):
    path = saved(tmp_path, PLAIN + "".join(f"{n},{n},1\n" for n in range(1, 6)))
    assert [each[:2] for each in read_requests(path, 2, 2)] == [(0, 3), (1000 * MS, 4)]
    with pytest.warns(InputWarning, match="only 5 of the 9"):
        assert read_requests(path, 0, 9)[0].arrival_ps == 1000 * MS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + "2,5,5\n1,5,5\n", "trace:3: its time goes backwards from that of line 2"),
        ("when,in,out\n1,2,3\n", "trace:1: the columns 'when,in,out' are not"),
        ("arrival_s,prompt_tokens,outputs\n1,2,3\n", "trace:1: needs one column named output_tokens"),
        (PLAIN[:-1] + ",cached_tokens\n1,2,3,4\n", "trace:2: has 4 cached tokens"),
        (PLAIN + "1,0,5\n", "trace:2: has a prompt of 0"),
        (PLAIN + "1,5,\n", "trace:2: output_tokens should be a number"),
        (PLAIN, "has no requests"),
        ("", "has no requests"),
        (AZURE + "01/02/2024 10:00,5,5\n", "trace:2: timestamp '01/02/2024 10:00' should be like"),
        (AZURE + "20240102,5,5\n", "trace:2: .* arrival_s or arrival_ms"),
        ('{"timestamp": 0, "input_length": 5}\n', "trace:1: needs one column named output_tokens"),
        ("timestamp,prompt_tokens,output_tokens\n3,5,5\n", "trace:2: nothing tells the unit .* `time_unit`"),
        (json_lines(mooncake(0), mooncake(2.513)), "trace:2: .* could be seconds .* `time_unit`"),
        (json_lines(mooncake(0, hash_ids=[1] * 9), mooncake(1, hash_ids=[1])), "`block_tokens`"),
        ('{"timestamp": 0, "input_len\n', "trace:1: expected one whole JSON object"),
    ],
)
def test_a_bad_trace_is_refused_by_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_requests(saved(tmp_path, text))


def test_aicb_times_take_their_batch_from_the_name(tmp_path):
    text = "layer_id\tlayer_name\tcomp_time\tcomm_size\n0\tattention\t100\t0\n0\tmoe\t70\t9\n1\tattention\t300\t0\n"
    decode, prefill = (
        read_inference_times(saved(tmp_path, text, f"m-world_size8-tp1-pp1-ep8-bs4-seq64-{phase}.csv"), POOL)
        for phase in ("decode", "prefill")
    )
    assert decode == [(False, "attention", 4, 64, 200 * NS, 1, 8), (False, "moe", 4, 64, 70 * NS, 1, 8)]
    assert [each.tokens for each in (decode[0], prefill[0])] == [4, 64]
    grouped = saved(tmp_path, text.replace("70", "70.500"), "tp1-pp1-ep8-bs4-seq64-decode.csv")
    assert read_inference_times(grouped, POOL)[1].time_ps == 70_500 * NS
    with pytest.raises(InputError, match="only its name tells"):
        read_inference_times(saved(tmp_path, text), POOL)


def test_a_table_of_times(tmp_path):
    header = "Phase,Part,Requests,Context tokens,Time (us)\n"
    assert read_inference_times(saved(tmp_path, header + "Decode,MLP,8,100,2.5"), POOL) == [
        (False, "mlp", 8, 100, 2.5 * US, 2, 1)
    ]
    with pytest.raises(InputError, match=r"trace:2: part 'atention' .* `attention`"):
        read_inference_times(saved(tmp_path, header + "decode,atention,8,100,2"), POOL)
