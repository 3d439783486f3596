import pytest

from edge_reid.benchmark import system_info
from edge_reid.engines.selection import parse_engine
from tests.helpers import fake_platforms
from tests.helpers.fake_programs import install_fake_program

CPU_POLICY = "sys/devices/system/cpu/cpufreq/policy0"
THERMAL = "sys/class/thermal"
NANO_FILES = {
    "proc/device-tree/model": "NVIDIA Jetson Nano Developer Kit\0",
    f"{CPU_POLICY}/scaling_min_freq": 102000,
    f"{CPU_POLICY}/scaling_max_freq": 1479000,
    f"{CPU_POLICY}/scaling_governor": "schedutil",
    f"{THERMAL}/thermal_zone0/type": "CPU-therm",
    f"{THERMAL}/thermal_zone0/temp": 61500,
    f"{THERMAL}/thermal_zone1/type": "PMIC-Die",
    f"{THERMAL}/thermal_zone1/temp": 100000,
    f"{THERMAL}/cooling_device0/type": "pwm-fan",
    f"{THERMAL}/cooling_device0/cur_state": 3,
    f"{THERMAL}/cooling_device1/type": "cpu-balanced",
    f"{THERMAL}/cooling_device1/cur_state": 0,
}


@pytest.fixture
def nano_root(monkeypatch, tmp_path):
    return fake_platforms.fake_platform(monkeypatch, tmp_path, "jetson-nano", NANO_FILES)


def read_thermal_state():
    return system_info.ThermalMonitor(parse_engine("cpu")).read_state()


def test_describe_machine_reads_board_power_mode_and_clocks(nano_root, monkeypatch, tmp_path):
    install_fake_program(monkeypatch, tmp_path, "nvpmodel", "echo 'NV Power Mode: MAXN'; echo 0")
    machine = system_info.describe_machine(parse_engine("cpu"))
    assert machine.board == "NVIDIA Jetson Nano Developer Kit"
    assert machine.power_mode == "MAXN"
    assert machine.clocks == {"policy0": "102 to 1479 MHz, schedutil"}


def test_temperature_ignores_the_constant_pmic_zone(nano_root):
    assert read_thermal_state().temperature_c == 61.5


def test_running_fan_is_not_throttling(nano_root):
    assert not read_thermal_state().is_throttled


def test_active_passive_cooling_is_throttling(nano_root):
    (nano_root / THERMAL / "cooling_device1/cur_state").write_text("2\n")
    assert read_thermal_state().is_throttled


@pytest.mark.parametrize("soc", ["soc", "soc@107c000000"])
@pytest.mark.parametrize(("flags", "expected"), [("80008", True), ("50000", False)])
def test_pi_throttling_is_read_from_the_firmware_node(soc, flags, expected, monkeypatch, tmp_path):
    files = {f"sys/devices/platform/{soc}/{soc}:firmware/get_throttled": flags}
    fake_platforms.fake_platform(monkeypatch, tmp_path, "raspberry-pi", files)
    assert read_thermal_state().is_throttled == expected


def test_pi_throttling_falls_back_to_vcgencmd(monkeypatch, tmp_path):
    fake_platforms.fake_platform(monkeypatch, tmp_path, "raspberry-pi")
    install_fake_program(monkeypatch, tmp_path, "vcgencmd", "echo throttled=0x60006")
    assert read_thermal_state().is_throttled
