#import "base.typ": data, report, show-blocks
#show: report.with(title: data.title)
#show-blocks(data.blocks)
