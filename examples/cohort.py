"""A small study from Python, on two visits made from scikit-image's retina. It writes to the directory `example`."""

from pathlib import Path

from PIL import Image
from skimage import data

import venule

directory = Path("example")
directory.mkdir(exist_ok=True)
image = Image.fromarray(data.retina())
image.save(directory / "first.jpg", quality=95)
image.rotate(5, Image.Resampling.BICUBIC).resize((1200, 1200)).save(directory / "second.jpg", quality=95)
manifest, output_directory = directory / "visits.csv", directory / "out"
manifest.write_text("id,visit,path\n001,2024-03-01,first.jpg\n001,2026-03-01,second.jpg\n")

# Measure one image.
measurement = venule.measure(directory / "first.jpg")
print(measurement)
measurement.save(directory / "one-eye")

# Measure a cohort. With pandas installed, rows.to_pandas() returns a DataFrame.
rows = venule.run("measure", manifest, output_directory)
for row in rows:
    print(f"{row['id']} at {row['visit']}: {row['status']}, AVR {row['avr']}")
print(venule.summarise(output_directory))

# Compare the visits. The stored measurements are reused.
for row in venule.run("compare", manifest, output_directory):
    change_pct, detectable_pct = row["calibre_change_artery_pct"], row["calibre_change_artery_detectable_pct"]
    print(f"The calibre of the arteries changed by {change_pct:+.1f}%, and this pair can detect {detectable_pct:.1f}%")
