"""Bytes are llvm-mc 22's."""

import random

import pytest

import patchkit
from patchkit.amd.isa import instruction_set
from patchkit.listing.reader import apply_listing
from patchkit.listing.writer import listing
from tests.amd.support import each_target, kernel_of, sample
from tools.amd.samples import INSTRUCTION_SETS
from tools.amd.survey.codec import random_words

KNOWN = [
    ("gfx600", "s_buffer_load_dwordx2 s[0:1], s[4:7], 0x4", "040540c2"),
    ("gfx600", "v_mad_f32 v0, -v1, |v2|, 0.5 clamp", "000a82d20105c223"),
    ("gfx700", "buffer_load_dword v1, v[2:3], s[4:7], 0 addr64 offset:4 glc", "04c030e002010180"),
    ("gfx803", "v_add_f32_sdwa v0, v1, v2 dst_sel:WORD_1 dst_unused:UNUSED_PAD src0_sel:BYTE_0 src1_sel:DWORD", "f904000201050006"),
    ("gfx803", "v_mov_b32_dpp v0, v1 row_shr:1 row_mask:0xf bank_mask:0xf", "fa02007e011101ff"),
    ("gfx900", "s_waitcnt vmcnt(17) lgkmcnt(0)", "71408cbf"),
    ("gfx900", "v_pk_fma_f16 v0, v1, v2, v3 op_sel_hi:[0,1,1]", "00408ed301050e14"),
    ("gfx908", "v_mfma_f32_32x32x8f16 a[0:15], v[0:1], v[2:3], a[0:15]", "0000ccd300050204"),
    ("gfx90a", "v_mul_f32_e32 v0, 0x3fb8aa3b, v1", "ff02000a3baab83f"),
    ("gfx942", "global_load_dwordx4 a[0:3], v1, s[2:3] offset:-16 sc1", "f09f5cde01008200"),
    ("gfx942", "v_cvt_pk_f32_fp8_sdwa v[38:39], v192 src0_sel:WORD_0", "f9ac4c7ec0060400"),
    ("gfx950", "v_mfma_scale_f32_16x16x128_f8f6f4 v[44:47], a[0:3], v[108:111], v[44:47], v21, v19 op_sel_hi:[0,0,0] cbsz:4 blgp:4", "0000acd3152702002c0cadd300d9b28c"),
    ("gfx1030", "image_sample  v[0:3], [v4, v9], s[0:7], s[8:11] dmask:0xf dim:SQ_RSRC_IMG_2D", "0a0f80f00400400009000000"),
    ("gfx1030", "v_fma_f32 v0, 0x12345, s1, v2", "00004bd5ff02080445230100"),
    ("gfx1100", "v_dual_mul_f32 v0, v1, v2 :: v_dual_mov_b32 v3, 0x1234", "0105d0c8ff00020034120000"),
    ("gfx1100", "s_delay_alu instid0(VALU_DEP_1) | instskip(NEXT) | instid1(SALU_CYCLE_1)", "910487bf"),
    ("gfx1100", "v_wmma_f32_16x16x16_f16 v[0:7], v[8:15], v[16:23], v[0:7]", "004040cc0821021c"),
    ("gfx1150", "s_add_f32 s0, s1, 1.0", "01f200a0"),
    ("gfx1200", "v_wmma_f32_16x16x16_f16 v[9:16], v[20:23], v[24:27], v[9:16]", "094040cc1431261c"),
    ("gfx1200", "v_swmmac_f32_16x16x32_f16 v[0:7], v[8:11], v[12:19], v20", "004050cc0819521c"),
    ("gfx1200", "v_dot4_f32_bf8_fp8 v0, v1, v2, v3", "004025cc01050e1c"),
    ("gfx1200", "global_load_b64 v[0:1], v2, s[0:1] th:TH_LOAD_NT scope:SCOPE_DEV", "004005ee0000180002000000"),
]  # fmt: skip


@pytest.mark.parametrize(("arch", "text", "code"), KNOWN)
def test_known_words(arch, text, code):
    isa = patchkit.isa(arch)
    assert isa.assemble(text).hex() == code
    assert [instruction.text for instruction in isa.disassemble(bytes.fromhex(code))] == [text]


@pytest.mark.parametrize(
    ("arch", "text", "message"),
    [
        ("gfx90a", "v_add_f32 v0, s1, s2", "constant bus"),
        ("gfx90a", "v_add_f64 v[1:2], v[2:3], v[4:5]", "misaligned"),
        ("gfx90a", "s_load_dwordx2 s[1:2], s[4:5], 0", "misaligned"),
        ("gfx90a", "v_fma_f32 v0, 0x12345, v1, v2", "cannot stand here"),
        ("gfx90a", "global_load_dword v0, v[2:3], off offset:5000", "fit"),
        ("gfx90a", "v_add_f33 v0, v1, v2", "v_add_f32"),
        ("gfx1100", "v_dual_mov_b32 v0, v4 :: v_dual_mov_b32 v1, v8", "bank"),
        ("gfx1100", "v_mov_b32 v256, 0", "v256"),
    ],
)
def test_what_the_hardware_cannot_run_is_refused(arch, text, message):
    with pytest.raises(patchkit.AssemblyError, match=message):
        patchkit.isa(arch).assemble(text)


def test_the_wave_size_decides_the_width_of_masks():
    code = patchkit.isa("gfx1100").assemble("v_cmp_eq_u32_e64 s4, v0, v1")
    (wide,) = patchkit.isa("gfx1100", wave=64).disassemble(code)
    assert wide.text == "v_cmp_eq_u32_e64 s[4:5], v0, v1"


def test_text_as_people_type_it():
    isa = patchkit.isa("gfx90a")
    typed = (
        "\ufeff  Top:\r\n\tV_ADD_F32  v0 ,V1,  v2 ; a sum\r\n\r\ns_cbranch_scc1 Top // again\r\n"
    )
    assert isa.assemble(typed) == isa.assemble("v_add_f32_e32 v0, v1, v2\ns_cbranch_scc1 65534")


@pytest.mark.parametrize(
    ("text", "reads", "writes"),
    [
        ("s_addc_u32 s0, s1, 4", "s1 scc", "s0 scc"),
        ("s_and_saveexec_b64 s[0:1], vcc", "vcc_lo vcc_hi exec_lo exec_hi", "s0 s1 exec_lo exec_hi scc"),
        ("v_fmac_f32 v0, v1, s2", "v0 v1 s2 exec_lo exec_hi", "v0"),
        ("v_div_fmas_f32 v0, v1, v2, v3", "v1 v2 v3 vcc_lo vcc_hi exec_lo exec_hi", "v0"),
        ("global_store_dwordx2 v0, a[2:3], s[4:5]", "v0 a2 a3 s4 s5 exec_lo exec_hi", ""),
    ],
)  # fmt: skip
def test_hidden_operands(text, reads, writes):
    isa = patchkit.isa("gfx90a")
    (instruction,) = isa.disassemble(isa.assemble(text))
    assert set(map(str, instruction.reads)) - {"mode"} == set(reads.split())
    assert set(map(str, instruction.writes)) == set(writes.split())


def comes_back(isa, words):
    """How many do. The encoder may refuse an illegal word's line, but must not give another word."""
    count = 0
    for word in words:
        line = isa.line(word).partition("//")[0].strip()
        text, _, annotation = line.removesuffix("}").partition(" {")
        try:
            assert isa.parse(text, annotation).word == word, line
            count += 1
        except patchkit.AssemblyError as error:
            assert "flip" not in str(error), line
    return count


@pytest.mark.parametrize("chip", INSTRUCTION_SETS[::3], ids=lambda chip: chip.table)
def test_a_word_of_every_form_comes_back_from_its_line(chip):
    isa = instruction_set(chip)
    words = list(random_words(isa, each=1, seed=1))
    assert comes_back(isa, words) > 0.85 * len(words) > 800


@each_target
def test_any_bytes_come_back_from_their_lines(arch):
    code = random.Random(arch).randbytes(8000)
    isa = next(iter(patchkit.isa(arch).disassemble(code))).isa
    words = isa.words(code)
    assert isa.encode(words) == code and comes_back(isa, words) > 0.7 * len(words)


@each_target
def test_a_listing_of_any_bytes_changes_nothing(arch):
    old = kernel_of("gemm", arch).routine.function.data
    noise = random.Random(arch).randbytes(len(old))
    binary = patchkit.load(data := sample("gemm", arch).read_bytes().replace(old, noise))
    apply_listing(binary, "".join(listing(binary)))
    assert not binary.kernel("gemm").routine.is_edited and binary.to_bytes() == data
