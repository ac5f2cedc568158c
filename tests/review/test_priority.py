from tests.store.factories import create_output_directory
from venule.review.priority import compute_review_priority
from venule.store.directory import open_store
from venule.store.table_reader import read_result_table


def test_image_is_an_outlier_only_among_its_own_field_type(tmp_path):
    cells = [*(("", 0.1 + 0.001 * index) for index in range(10)), ("standard", 0.05), ("ultra_wide", 0.05)]
    rows = (
        {"path": f"{index}", "field_type": field_type, "vessel_density": density}
        for index, (field_type, density) in enumerate(cells)
    )
    with open_store(create_output_directory(tmp_path, rows)) as store:
        _, causes = compute_review_priority(read_result_table(store))
    assert causes[-2:] == ["unusual density", ""]
