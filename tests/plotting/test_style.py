from skitr.plotting.style import SeriesStyle


def test_series_style_is_unique_for_50_arms():
    styles = [SeriesStyle(k) for k in range(50)]
    assert len({(style.color, style.marker) for style in styles}) == 50
    assert len({(style.color, style.hatch) for style in styles}) == 50
    assert len({style.marker for style in styles[:9]}) == 9
