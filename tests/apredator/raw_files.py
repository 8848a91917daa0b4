"""Raw sonar files written from their makers' specifications, for a vessel on a steady heading.

``fans`` is (pings, beams, 3): forward, starboard and depth below the waterline. NaN marks a rejected beam.
"""

import struct

import numpy as np
from GSFU import gsfu

START = 1_700_000_000  # 14 November 2023, at 22:13:20.
DRAFT = 2.5


def _pings(positions, fans):
    for number, ((longitude, latitude), fan) in enumerate(zip(positions, fans, strict=True)):
        yield number, longitude, latitude, np.nan_to_num(fan, nan=7.0), np.isnan(fan).any(axis=1)


def write_gsf(path, positions, heading, fans, start=START):
    file = gsfu.gsf(str(path))
    file.OpenFiletoWrite()
    file.write_header()
    for number, longitude, latitude, fan, rejected in _pings(positions, fans):
        ping = gsfu.new_swath_bathymetry_ping()
        ping.update(PingTime=start + number, Longitude_deg=longitude, Latitude_deg=latitude)
        ping.update(NumberBeams=len(fan), Heading_deg=heading, PingFlags=int(rejected.all()))
        # A flag's second bit only selects a sounding, and an ignored ping need not flag its beams.
        flags = np.where(rejected & ~rejected.all(), 5, 2).astype(np.uint8)
        ping["Beams"] = dict(
            zip(("AlongTrack_m", "AcrossTrack_m", "Depth_m"), fan.T, strict=True), BeamFlags=flags
        )
        file.write_swath_bathymetry_ping(ping)
    file.closeFile()


def write_all(path, positions, heading, fans, start=START, first=0, heads=1):
    def datagram(kind, number, body):
        stamp = 20231114, round(1000 * (start % 86_400 + number))
        content = struct.pack("<cHIIHH", kind, 2040, *stamp, (first + number) % 65_536, 1) + body
        return (
            struct.pack("<IB", len(content) + 4, 2) + content + struct.pack("<BH", 3, sum(content) % 65_536)
        )

    def position(number, longitude, latitude, system):
        fix = round(latitude * 2e7), round(longitude * 1e7), 0, 0, 0, round(heading * 100), system, 1
        return datagram(b"P", number, struct.pack("<2i4H2B", *fix) + b"$")

    with path.open("wb") as file:
        for number, longitude, latitude, fan, rejected in _pings(positions, fans):
            if number % 2:  # Pings fall between the fixes, and before the first.
                file.write(position(number, longitude, latitude, 0x81) + position(number, 0, 0, 0x02))
            for beams in np.array_split(np.arange(len(fan)), heads):
                body = struct.pack("<2Hf2Hf4x", round(heading * 100), 15_000, DRAFT, *[len(beams)] * 2, 1e4)
                for beam, (forward, starboard, depth) in zip(beams, fan[beams], strict=True):
                    flags = ((0x81, 0), (0, -1))[beam % 2] if rejected[beam] else (0, 0)
                    body += struct.pack("<3f4xBb2x", depth - DRAFT, starboard, forward, *flags)
                file.write(datagram(b"X", number, body + b"\0"))


def write_kmall(path, positions, heading, fans, start=START):
    with path.open("wb") as file:
        for number, longitude, latitude, fan, rejected in _pings(positions, fans):
            body = struct.pack("<4H8B", 1, 1, 12, number, 1, 0, 1, 0, 0, 0, 1, 0)
            body += struct.pack(
                "<H90x2H4f12x2d12x", 152, 0, 48, heading, 1500, 0, -DRAFT, latitude, longitude
            )
            body += struct.pack("<4H16x4H", 32, len(fan), len(fan), 120, 0, 0, 0, 4)
            for beam, ((forward, starboard, depth), is_bad) in enumerate(zip(fan, rejected, strict=True)):
                flags = ((2, 1), (1, 1), (0, 0))[beam % 3] if is_bad else (0, 2)
                body += struct.pack("<Hx2B91x3f12x", beam, *flags, depth - DRAFT, starboard, forward)
            size = len(body) + 24
            header = struct.pack("<I4s2BH2I", size, b"#MRZ", 3, 0, 2040, start + number, 0)
            file.write(header + body + struct.pack("<I", size))


RAW_WRITERS = {".gsf": write_gsf, ".all": write_all, ".kmall": write_kmall}
